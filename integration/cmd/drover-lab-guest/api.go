package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
)

// maxTransfer bounds one read or write of the disk, which has to fit in the guest's small memory.
const maxTransfer = 16 << 20

func newAPI(d disk) http.Handler {
	var memory dirtier
	agent := &agent{scripted: map[string]string{}}
	mux := http.NewServeMux()
	mux.Handle("GET /boot-id", file("/proc/sys/kernel/random/boot_id"))
	mux.Handle("GET /cpuinfo", endpoint(func(*http.Request) ([]byte, error) {
		bringOnline()
		return os.ReadFile("/proc/cpuinfo")
	}))
	mux.Handle("GET /files", endpoint(readFiles))
	mux.Handle("POST /tpm", endpoint(askTPM))
	mux.Handle("POST /avx2", endpoint(func(*http.Request) ([]byte, error) {
		outcome, err := tryAVX2()
		return []byte(outcome + "\n"), err
	}))
	mux.Handle("GET /neighbour", endpoint(askNeighbour))
	mux.Handle("POST /churn", endpoint(churn))
	mux.Handle("PUT /spin", endpoint(new(spinner).set))
	mux.Handle("POST /doom", endpoint(doom))
	mux.Handle("POST /agent", endpoint(agent.start))
	mux.Handle("GET /agent", endpoint(agent.history))
	mux.Handle("PUT /agent", endpoint(agent.script))
	mux.Handle("POST /pvpanic", endpoint(func(*http.Request) ([]byte, error) { return nil, loadModules(isPanicDriver) }))
	mux.Handle("GET /dirty", endpoint(func(*http.Request) ([]byte, error) {
		return fmt.Appendln(nil, memory.dirtied.Load()), nil
	}))
	mux.Handle("PUT /dirty", endpoint(func(r *http.Request) ([]byte, error) {
		rate, err := number(r, "rate")
		if err != nil {
			return nil, err
		}
		size, err := number(r, "size")
		if err != nil {
			return nil, err
		}
		return nil, memory.set(rate, size)
	}))
	mux.Handle("GET /disk", endpoint(func(r *http.Request) ([]byte, error) {
		offset, err := number(r, "offset")
		if err != nil {
			return nil, err
		}
		length, err := number(r, "length")
		if err != nil {
			return nil, err
		}
		return d.orOther(r).read(offset, length)
	}))
	mux.Handle("GET /disk-size", endpoint(func(r *http.Request) ([]byte, error) {
		size, err := d.orOther(r).size()
		return fmt.Appendln(nil, size), err
	}))
	mux.Handle("PUT /disk", endpoint(func(r *http.Request) ([]byte, error) {
		offset, err := number(r, "offset")
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(r.Body, maxTransfer+1))
		if err != nil {
			return nil, err
		}
		return nil, d.orOther(r).write(offset, data)
	}))
	mux.HandleFunc("POST /power-off", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "0")
		w.Header().Set("Connection", "close")
		_ = http.NewResponseController(w).Flush() // The order stands even if the caller has left.
		<-r.Context().Done()                      // The caller hangs up once it has the answer.
		powerOff()
	})
	return mux
}

// endpoint answers a request with a body or an error.
type endpoint func(*http.Request) ([]byte, error)

// badRequest is an error that is the caller's fault.
type badRequest string

func (e badRequest) Error() string { return string(e) }

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := e(r)
	if _, ok := errors.AsType[badRequest](err); ok {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else {
		_, _ = w.Write(body) // Nobody is left to tell of a failure.
	}
}

func file(path string) endpoint {
	return func(*http.Request) ([]byte, error) { return os.ReadFile(path) }
}

// number reads a count of bytes from the query. One that is left out is zero.
func number(r *http.Request, name string) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return 0, nil
	}
	// Forty-eight bits are plenty, and sums of them cannot overflow.
	n, err := strconv.ParseUint(text, 10, 48)
	if err != nil {
		return 0, badRequest(fmt.Sprintf("%s must be a number of bytes, not %q", name, text))
	}
	return int64(n), nil
}
