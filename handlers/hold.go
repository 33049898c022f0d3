package handlers

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

// A response that may be a login is held until the app has finished it, and
// then the user page is asked: a one-worker backend could not answer sooner.
// Past these limits it is sent, and the question is left open.
const (
	maxHoldSize = 256 << 10
	maxHoldTime = time.Second
)

type hold struct {
	// header is what the app sees from now on, since the real one may be
	// written from the timer's goroutine.
	header http.Header
	timer  *time.Timer

	mu       sync.Mutex
	body     []byte
	flushed  bool
	released bool
}

func (e *exchange) startHold() {
	header := e.ResponseWriter.Header()
	e.change.Verdict = session.Open
	if e.status == http.StatusSwitchingProtocols || e.method == http.MethodConnect ||
		strings.HasPrefix(header.Get("Content-Type"), "text/event-stream") {
		e.send()
		return
	}
	h := &hold{header: header.Clone()}
	e.hold = h
	h.timer = time.AfterFunc(maxHoldTime, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		// Writers panic, as net/http does at a status over 999. On the request's
		// goroutine that would end the request; here it would end Caddy.
		defer func() {
			if v := recover(); v != nil {
				_ = e.refuse(fmt.Errorf("sending the response: %v", v))
			}
		}()
		h.flushed = true
		e.release()
	})
}

// buffer holds p, and reports whether it could. The hold must be locked.
func (e *exchange) buffer(p []byte) bool {
	h := e.hold
	if len(h.body)+len(p) > maxHoldSize {
		e.release()
	}
	if !h.released {
		h.body = append(h.body, p...)
	}
	return !h.released
}

// release sends what has been held. The hold must be locked.
func (e *exchange) release() {
	h := e.hold
	if h.released {
		return
	}
	h.released = true
	if e.send(); e.failure != nil {
		return
	}
	// If the client has gone, the app's next write says so.
	if len(h.body) > 0 {
		_, _ = e.ResponseWriter.Write(h.body)
	}
	if h.body = nil; h.flushed {
		_ = http.NewResponseController(e.ResponseWriter).Flush()
	}
}

// endHold is called when the app has stopped writing.
func (e *exchange) endHold(complete bool) {
	h := e.hold
	h.timer.Stop()
	h.mu.Lock()
	defer h.mu.Unlock()
	if complete && !h.released {
		e.ask(&e.change)
	}
	if e.release(); e.failure != nil {
		return
	}
	declared := withoutOptions(h.header["Trailer"], func(string) bool { return false })
	maps.DeleteFunc(h.header, func(name string, _ []string) bool {
		isTrailer := strings.HasPrefix(name, http.TrailerPrefix) ||
			slices.ContainsFunc(declared, func(d string) bool { return strings.EqualFold(d, name) })
		return !isTrailer || name == "Set-Cookie"
	})
	maps.Copy(e.ResponseWriter.Header(), h.header)
}
