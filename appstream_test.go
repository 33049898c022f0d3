package caddysessions_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"
)

// A stream is silent until the test pokes it, so that no failed write can end it.
type stream struct {
	io.Closer
	s              *site
	name           string
	poke           chan struct{}
	sent           int64
	received       atomic.Int64
	err            error
	closed, hungUp chan struct{} // for the browser, and for the app
}

// chunk is larger than the buffers on its way.
var chunk = []byte("data: " + strings.Repeat("x", 16<<10) + "\n\n")

// serve is the app's side of the stream.
func (st *stream) serve(w http.ResponseWriter, r *http.Request) {
	defer close(st.hungUp)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	w.Header()["Set-Cookie"] = r.URL.Query()["set"]
	out, control := io.Writer(w), http.NewResponseController(w)
	flush := control.Flush
	switch path.Base(path.Dir(r.URL.Path)) {
	case "events":
		w.Header().Set("Content-Type", "text/event-stream")
	case "download":
		w.Header().Set("Content-Type", "application/zip")
		w.Header().Set("Content-Length", "1000000000")
	case "socket":
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", "websocket")
		w.WriteHeader(http.StatusSwitchingProtocols)
		conn, _, err := control.Hijack()
		defer must(conn, err).Close()
		go func() {
			defer cancel()
			_, _ = io.Copy(io.Discard, conn) // the proxy does not look at frames, so there are none
		}()
		out, flush = conn, func() error { return nil }
	}
	for {
		_, _ = out.Write(chunk)
		_ = flush()
		select {
		case <-st.poke:
		case <-ctx.Done():
			return
		}
	}
}

// stream opens a path that ends in /events, /download or /socket.
func (b *browser) stream(target string, options ...option) *stream {
	s := b.s
	s.Helper()
	st := &stream{s: s, name: fmt.Sprintf("%s over HTTP/%d", target, b.version), sent: int64(len(chunk)),
		poke: make(chan struct{}, 1), closed: make(chan struct{}), hungUp: make(chan struct{})}
	target += "/" + rand.Text()
	s.app.HandleFunc(target, st.serve)

	r, want := b.request("GET", target, options...), http.StatusOK
	switch {
	case !strings.Contains(target, "/socket/"):
	case b.version == 1:
		r.Header.Set("Connection", "Upgrade")
		r.Header.Set("Upgrade", "websocket")
		want = http.StatusSwitchingProtocols
	default:
		silence, w := io.Pipe()
		s.Cleanup(func() { _ = w.Close() })
		r.Method, r.Proto, r.Body = http.MethodConnect, "websocket", silence
	}
	res := b.open(r).is(want)
	s.equal("the app's hidden cookie", res.set("sid").Value, "")
	st.Closer = res.Body
	go func() {
		defer close(st.closed)
		for buf := make([]byte, 32<<10); st.err == nil; {
			var n int
			n, st.err = res.Body.Read(buf)
			st.received.Add(int64(n))
		}
	}()
	return st
}

type streams []*stream

func (b *browser) everyStream() streams { return b.everyStreamUnder("") }

// everyStreamUnder opens each kind of stream over each protocol that has it.
func (b *browser) everyStreamUnder(prefix string) (all streams) {
	b.s.Helper()
	for _, version := range versions {
		over := b.over(version)
		all = append(all, over.stream(prefix+"/events"), over.stream(prefix+"/download"))
		if version != 2 {
			all = append(all, over.stream(prefix+"/socket"))
		}
	}
	return all
}

// flow checks that what the app sends from now on arrives.
func (all streams) flow() {
	for _, st := range all {
		st.poke <- struct{}{}
	}
	for _, st := range all {
		st.s.Helper()
		st.s.eventually(st.name+" flows", func() bool { return st.received.Load() > st.sent })
		st.sent += int64(len(chunk))
	}
}

// end checks that the streams close on both sides, and that no body looks complete.
func (all streams) end(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for _, st := range all {
		st.s.Helper()
		st.s.await(st.name+" ends for the browser", st.closed, time.Until(deadline))
		st.s.await(st.name+" ends for the app", st.hungUp, time.Until(deadline))
		if !strings.Contains(st.name, "/socket") {
			st.s.equal(st.name+" looks complete", st.err == io.EOF, false) //nolint:errorlint // Read returns it bare
		}
	}
}
