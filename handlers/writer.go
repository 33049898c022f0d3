package handlers

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"time"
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

// cancellable returns the request for the next handler: one that Cut can cancel.
func (e *exchange) cancellable() *http.Request {
	// If the response starts a session, Cut ends it by its connection or its
	// stream. Only HTTP/3 does not then cancel the request.
	if e.visit.Session() == nil && e.r.ProtoMajor < 3 {
		return e.r
	}
	// The proxy would count any other cause as the upstream's failure.
	ctx, cancel := context.WithCancel(e.r.Context())
	e.mu.Lock()
	e.cancel = cancel
	e.mu.Unlock()
	return e.r.WithContext(ctx)
}

// Cut implements session.Request.
func (e *exchange) Cut(revoked bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.done || !e.started && !revoked {
		return
	}
	e.cut.Store(true)
	if e.cancel != nil {
		e.cancel()
	}
	if !e.started {
		return
	}
	// Cancelling stops neither FastCGI nor a write to a client that is not reading.
	if conn, ok := e.r.Context().Value(connKey{}).(net.Conn); ok && e.r.ProtoMajor == 1 {
		go conn.Close() //nolint:errcheck // TLS may wait to say goodbye, and there is no one to tell
		return
	}
	// Caddy's own wrappers are not safe to call from this goroutine.
	w := e.ResponseWriter
	for {
		inner, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			break
		}
		w = inner.Unwrap()
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0))
}

type connKey struct{}

func rememberConn(ctx context.Context, conn net.Conn) context.Context {
	if ctx.Value(connKey{}) != nil {
		return ctx // every handler of the server registers this
	}
	return context.WithValue(ctx, connKey{}, conn)
}
