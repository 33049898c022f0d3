package caddysessions_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// extendedConnect opens WebSockets over HTTP/2 (RFC 8441), each on a connection
// of its own. Go's client cannot, since it refuses the header :protocol.
type extendedConnect struct{ s *site }

func (c extendedConnect) RoundTrip(r *http.Request) (*http.Response, error) {
	conn, err := tls.Dial("tcp", c.s.secure, &tls.Config{RootCAs: c.s.roots, ServerName: r.URL.Hostname(), NextProtos: []string{"h2"}})
	if err != nil {
		return nil, err
	}
	c.s.Cleanup(func() { _ = conn.Close() })

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields := [][2]string{{":method", r.Method}, {":protocol", r.Proto}, {":scheme", "https"}, {":authority", r.URL.Host}, {":path", r.URL.RequestURI()}}
	for name := range r.Header {
		fields = append(fields, [2]string{strings.ToLower(name), r.Header.Get(name)})
	}
	for _, f := range fields {
		must(0, encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]}))
	}
	const window = 1 << 30 // so that it never needs renewing
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	must(io.WriteString(conn, http2.ClientPreface))
	must(0, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window}))
	must(0, framer.WriteWindowUpdate(0, window))
	must(0, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))

	frame, err := nextOfStream(framer)
	head, ok := frame.(*http2.MetaHeadersFrame)
	if !ok {
		return nil, fmt.Errorf("got %v for a response: %w", frame, err)
	}
	body, w := io.Pipe()
	res := &http.Response{StatusCode: must(strconv.Atoi(head.PseudoValue("status"))), ProtoMajor: 2, Header: http.Header{}, Body: body, Request: r}
	for _, f := range head.RegularFields() {
		res.Header.Add(f.Name, f.Value)
	}
	go func() {
		defer w.Close()
		for {
			frame, _ := nextOfStream(framer)
			data, ok := frame.(*http2.DataFrame)
			if !ok {
				return
			}
			if _, err := w.Write(data.Data()); err != nil || data.StreamEnded() {
				return
			}
		}
	}()
	return res, nil
}

// nextOfStream skips the frames that concern the whole connection.
func nextOfStream(framer *http2.Framer) (http2.Frame, error) {
	for {
		if frame, err := framer.ReadFrame(); err != nil || frame.Header().StreamID != 0 {
			return frame, err
		}
	}
}
