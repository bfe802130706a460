package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPIRefusesWhatWouldHarmTheGuest(t *testing.T) {
	device := filepath.Join(t.TempDir(), "vda")
	if err := os.WriteFile(device, make([]byte, pageSize), 0o600); err != nil {
		t.Fatal(err)
	}
	api := newAPI(disk(device))
	for request, want := range map[string]string{
		"PUT /dirty?rate=fast":                   "number of bytes",
		"PUT /dirty?rate=1&size=200000000000000": "can spare",
		"PUT /disk?offset=-1":                    "number of bytes",
		"PUT /disk?offset=4095":                  "do not fit",
		"GET /neighbour?address=web":             "IP address of another guest",
		"GET /disk":                              "how many bytes",
		"GET /disk?length=1000000000":            "at most",
	} {
		method, target, _ := strings.Cut(request, " ")
		response := httptest.NewRecorder()
		api.ServeHTTP(response, httptest.NewRequest(method, target, strings.NewReader("data")))
		if response.Code != http.StatusBadRequest || !strings.Contains(response.Body.String(), want) {
			t.Errorf("%s: got %d %q, want 400 with %q", request, response.Code, response.Body, want)
		}
	}
}

func TestDirtierKeepsItsRateAndStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dirtier
		for _, rate := range []int64{10 << 20, 0} {
			if err := d.set(rate, 1<<20); err != nil {
				t.Fatal(err)
			}
			time.Sleep(3 * time.Second)
		}
		if got, want := d.dirtied.Load(), int64(30<<20); got < want*99/100 || got > want*101/100 {
			t.Errorf("dirtied %d bytes, want about %d", got, want)
		}
	})
}
