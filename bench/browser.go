package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
)

const chrome = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

var client = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       time.Minute,
}

// A browser visits one site. It is two strings rather than a cookiejar.Jar, since there may be a million.
type browser struct {
	address string
	cookies string // its Cookie header
}

func userName(i int) string { return "user" + strconv.Itoa(i) }

func (b *browser) header() http.Header {
	h := http.Header{"User-Agent": {chrome}}
	if b.cookies != "" {
		h.Set("Cookie", b.cookies)
	}
	return h
}

// send makes a request, keeps the cookies that it is given, and fails on any status but want.
func (b *browser) send(ctx context.Context, method, path, form string, want int) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+b.address+path, strings.NewReader(form))
	if err != nil {
		return err
	}
	req.Header = b.header()
	if form != "" {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if err := discard(resp); err != nil {
		return err
	}
	if resp.StatusCode != want {
		return fmt.Errorf("%s %s: %s, want %d", method, path, resp.Status, want)
	}
	for _, c := range resp.Cookies() {
		b.keep(c)
	}
	return nil
}

// discard reads a body to its end. A download is read in large pieces, or this client would set its pace.
func discard(resp *http.Response) error {
	if resp.ContentLength < downloadSize {
		_, err := io.Copy(io.Discard, resp.Body)
		return err
	}
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, resp.Body, make([]byte, len(chunk)))
	return err
}

func (b *browser) keep(c *http.Cookie) {
	pairs := slices.DeleteFunc(strings.Split(b.cookies, "; "), func(pair string) bool {
		return pair == "" || strings.HasPrefix(pair, c.Name+"=")
	})
	if c.MaxAge >= 0 && c.Value != "" {
		pairs = append(pairs, c.Name+"="+c.Value)
	}
	b.cookies = strings.Join(pairs, "; ")
}

func (b *browser) get(ctx context.Context, path string) error {
	return b.send(ctx, http.MethodGet, path, "", http.StatusOK)
}

func (b *browser) logIn(ctx context.Context, user string) error {
	return b.send(ctx, http.MethodPost, "/login", "username="+user, http.StatusFound)
}

// checkLoggedOut fails if the browser's cookies still open a page.
func (b *browser) checkLoggedOut(ctx context.Context) error {
	return b.send(ctx, http.MethodGet, "/page", "", http.StatusUnauthorized)
}

// openSocket opens a WebSocket, and returns a channel that closes when the socket does.
func (b *browser) openSocket(ctx context.Context) (<-chan struct{}, error) {
	conn, _, err := websocket.Dial(ctx, "ws://"+b.address+"/socket", &websocket.DialOptions{HTTPHeader: b.header()})
	if err != nil {
		return nil, err
	}
	return conn.CloseRead(context.Background()).Done(), nil
}

// awaitClosed waits for sockets whose session has ended.
func awaitClosed(sockets ...<-chan struct{}) error {
	deadline := time.After(10 * time.Second)
	for _, closed := range sockets {
		select {
		case <-closed:
		case <-deadline:
			return fmt.Errorf("a WebSocket outlived its session")
		}
	}
	return nil
}

// inParallel calls do for 0 to n-1, from some workers, until the first error.
func inParallel(ctx context.Context, n, workers int, do func(i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range workers {
		group.Go(func() error {
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= n {
					break
				}
				if err := do(i); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
