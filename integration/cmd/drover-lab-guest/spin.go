package main

import (
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
)

// spinner keeps a CPU busy without writing to memory, so that a busy guest is still quick to migrate.
type spinner struct{ on atomic.Bool }

func (s *spinner) set(r *http.Request) ([]byte, error) {
	on, err := strconv.ParseBool(r.URL.Query().Get("on"))
	if err != nil {
		return nil, badRequest("on must be true or false")
	}
	if was := s.on.Swap(on); on && !was {
		go s.spin()
	}
	return nil, nil
}

// spin yields, as the guest may have only one CPU on which to answer.
func (s *spinner) spin() {
	for s.on.Load() {
		runtime.Gosched()
	}
}
