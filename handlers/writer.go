package handlers

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
)

var errRevoked = errors.New("the session was revoked during the request")

// Header implements http.ResponseWriter.
func (e *exchange) Header() http.Header {
	switch {
	case e.hold != nil:
		return e.hold.header
	case e.failure != nil:
		return http.Header{} // the app's trailers must not end up in our answer
	}
	return e.ResponseWriter.Header()
}

// WriteHeader implements http.ResponseWriter.
func (e *exchange) WriteHeader(status int) {
	if e.status != 0 {
		return
	}
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		e.writeInterim(status)
		return
	}
	if e.status = status; e.inspect() {
		e.startHold()
		return
	}
	e.send()
}

// writeInterim sends a 1xx response, with nothing that concerns the session.
func (e *exchange) writeInterim(status int) {
	header := e.ResponseWriter.Header()
	saved := maps.Clone(header)
	e.sent = e.presetCookies()
	e.scrubTrailers()
	e.ResponseWriter.WriteHeader(status)
	maps.Copy(header, saved)
}

// send commits the response and writes its header.
func (e *exchange) send() {
	if !e.commit() {
		if e.cancel != nil && !e.drain {
			e.cancel()
		}
		return
	}
	e.mu.Lock()
	e.started = true
	e.mu.Unlock()
	e.ResponseWriter.WriteHeader(e.status)
}

// blocked returns why no body can be sent, if none can.
func (e *exchange) blocked() error {
	if e.failure == nil && e.cut.Load() {
		return errRevoked
	}
	return e.failure
}

// Write implements http.ResponseWriter.
func (e *exchange) Write(p []byte) (int, error) {
	if e.status == 0 {
		e.WriteHeader(http.StatusOK)
	}
	if h := e.hold; h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if e.buffer(p) {
			return len(p), nil
		}
	}
	if err := e.blocked(); err != nil {
		if e.drain {
			return len(p), nil
		}
		return 0, err
	}
	return e.ResponseWriter.Write(p)
}

// ReadFrom keeps sendfile working.
func (e *exchange) ReadFrom(r io.Reader) (int64, error) {
	if e.status == 0 {
		e.WriteHeader(http.StatusOK)
	}
	if e.hold != nil || e.blocked() != nil {
		return io.Copy(struct{ io.Writer }{e}, r)
	}
	return e.ResponseWriterWrapper.ReadFrom(r)
}

// FlushError is what http.ResponseController calls.
func (e *exchange) FlushError() error {
	if e.status == 0 {
		e.WriteHeader(http.StatusOK)
	}
	if h := e.hold; h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.flushed = true; !h.released {
			return nil
		}
	}
	if err := e.blocked(); err != nil {
		return err
	}
	return http.NewResponseController(e.ResponseWriter).Flush()
}

// Hijack implements http.Hijacker.
func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := e.blocked(); err != nil {
		return nil, nil, err
	}
	e.mu.Lock()
	e.started = true
	e.mu.Unlock()
	return http.NewResponseController(e.ResponseWriter).Hijack()
}
