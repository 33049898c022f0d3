package handlers

import (
	"context"
	"net"
	"net/http"
	"time"
)

// A connection is the client's, with a way to cancel every request on it.
type connection struct {
	net.Conn
	cancel context.CancelFunc
}

type connKey struct{}

func rememberConn(ctx context.Context, conn net.Conn) context.Context {
	if ctx.Value(connKey{}) != nil {
		return ctx // every handler of the server registers this
	}
	ctx, cancel := context.WithCancel(ctx)
	return context.WithValue(ctx, connKey{}, &connection{conn, cancel})
}

// ownConn returns the request's connection, unless other requests share it.
func (e *exchange) ownConn() *connection {
	if e.r.ProtoMajor != 1 {
		return nil
	}
	conn, _ := e.r.Context().Value(connKey{}).(*connection)
	return conn
}

// cancellable returns the request for the next handler: one that Cut can cancel.
func (e *exchange) cancellable() *http.Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A context for each request would be a fifth of all that a session costs.
	// But an error route may have work to do, and the connection's would stop that too.
	if conn := e.ownConn(); conn != nil && e.server.Errors == nil {
		e.cancel, e.cancelsConn = conn.cancel, true
		return e.r
	}
	// If the response starts a session, Cut ends it by its connection or its
	// stream. Only HTTP/3 does not then cancel the request.
	if e.visit.Session() == nil && e.r.ProtoMajor < 3 {
		return e.r
	}
	// The proxy would count any other cause as the upstream's failure.
	ctx, cancel := context.WithCancel(e.r.Context())
	e.cancel = cancel
	return e.r.WithContext(ctx)
}

// Responding implements session.Request.
func (e *exchange) Responding() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.started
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
	if conn := e.ownConn(); conn != nil {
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

// disarm puts the request beyond the reach of Cut.
func (e *exchange) disarm() {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch e.done = true; {
	case e.cancel == nil:
	case !e.cancelsConn:
		e.cancel()
	case e.cut.Load(), e.failure != nil && !e.drain:
		e.ResponseWriter.Header().Set("Connection", "close") // its next request would be cancelled too
	}
}
