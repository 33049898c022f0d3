package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const connections = 32

//go:embed load.lua
var loadScript []byte

// A load is wrk, playing some browsers against one page, round after round.
type load struct {
	app        *app
	url        string
	dir        string
	follow     bool // whether browsers keep the cookies that they are given
	sentBefore int  // so that a round takes up the rotation where the last one left it
}

// A sample is what one round measured.
type sample struct {
	requests int
	elapsed  time.Duration
	p99      time.Duration
	cpu      float64 // seconds
}

func (l *lab) newLoad(browsers []browser, path string, follow bool) (*load, error) {
	dir, err := os.MkdirTemp(l.dir, "load-")
	if err != nil {
		return nil, err
	}
	var lines []byte
	for _, b := range browsers {
		lines = append(append(lines, b.cookies...), '\n')
	}
	for name, content := range map[string][]byte{"load.lua": loadScript, "cookies": lines} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	return &load{app: l.app, url: "http://" + browsers[0].address + path, dir: dir, follow: follow}, nil
}

// run fails unless every response was the app's page.
func (l *load) run(ctx context.Context, d time.Duration) (s sample, err error) {
	cmd := exec.CommandContext(ctx, "wrk", "-t1", "-c", strconv.Itoa(connections), "-d", strconv.Itoa(int(d.Seconds())),
		"-H", "User-Agent: "+chrome, "-s", "load.lua", l.url, "--", "cookies", strconv.Itoa(l.sentBefore), strconv.FormatBool(l.follow))
	cmd.Dir = l.dir
	pagesBefore := l.app.pages.Load()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return s, fmt.Errorf("wrk: %w\n%s", err, out)
	}
	pages := int(l.app.pages.Load() - pagesBefore)

	var failures int
	_, result, _ := strings.Cut(string(out), "result:")
	if _, err := fmt.Sscan(result, &s.requests, &s.elapsed, &s.p99, &failures); err != nil {
		return s, fmt.Errorf("reading wrk's result: %w\n%s", err, out)
	}
	if failures > 0 || s.requests == 0 || pages < s.requests {
		return s, fmt.Errorf("of %d responses, %d failed and the app served %d pages\n%s", s.requests, failures, pages, out)
	}
	s.elapsed *= time.Microsecond
	s.p99 *= time.Microsecond
	l.sentBefore += s.requests
	return s, nil
}
