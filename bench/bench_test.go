package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func testLab(t *testing.T) *lab {
	t.Helper()
	l, err := newLab("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.close(false) })
	return l
}

// Each command checks the answers that it gets, so a small run shows that it works.
// The peers are left out, since they take minutes to build.
func TestCommands(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	for _, line := range []string{
		"compare -scenarios changing -contenders bare,ours -rounds 1 -chart " + chart,
		"scale -sessions 200 -sockets 10 -repeats 1",
		"scale -sessions 200 -sockets 10 -repeats 1 -store embedded",
		"soak -duration 1s", // too short to finish warming up
	} {
		err := run(append(strings.Fields(line), "-caddy", os.Getenv("CADDY_BIN")))
		if err != nil && !errors.Is(err, errNotFlat) {
			t.Errorf("%s: %v", line, err)
		}
	}
	if svg, err := os.ReadFile(chart); !strings.Contains(string(svg), labels[ours]) {
		t.Errorf("the chart has no bar for the plugin: %v", err)
	}
}

func TestLoadAcceptsOnlyLoggedInPages(t *testing.T) {
	l := testLab(t)
	address := l.appServer.Listener.Addr().String()
	in, out := browser{address, appCookie + "=user0.x"}, browser{address: address}
	// wrk itself counts a redirect to a login page as a success.
	redirect := httptest.NewServer(http.RedirectHandler("/login", http.StatusFound))
	defer redirect.Close()

	for name, test := range map[string]struct {
		browsers []browser
		ok       bool
	}{
		"logged in":      {[]browser{in, in}, true},
		"one logged out": {[]browser{in, out}, false},
		"redirected":     {[]browser{{address: redirect.Listener.Addr().String()}}, false},
	} {
		load, err := l.newLoad(test.browsers, "/page", false)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := load.run(t.Context(), time.Second); (err == nil) != test.ok {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func TestLoadFollowsSetCookie(t *testing.T) {
	l := testLab(t)
	address := l.appServer.Listener.Addr().String()
	load, err := l.newLoad([]browser{{address, "a=1; sessionid=user0.old; b=2"}, {address, "sessionid=user1.old"}}, "/changing", true)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := load.run(t.Context(), time.Second); err != nil {
		t.Fatal(err)
	}
	saved, err := os.ReadFile(filepath.Join(load.dir, "cookies"))
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(saved), "\n")
	for i, prefix := range []string{"a=1; b=2; sessionid=user0.", "sessionid=user1."} {
		if !strings.HasPrefix(lines[i], prefix) || strings.Contains(lines[i], "old") {
			t.Errorf("browser %d holds %q", i, lines[i])
		}
	}
}

func TestRatiosAreTakenWithinRounds(t *testing.T) {
	rates := func(perSecond ...int) *contender {
		c := new(contender)
		for _, n := range perSecond {
			c.samples = append(c.samples, sample{requests: n, elapsed: time.Second})
		}
		return c
	}
	// The ratio of the medians would be 1.
	got := rates(100, 200, 300).against(rates(200, 800, 100))
	if want := (spread{0.375, 0.5, 1.75}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFloorsIgnoreWarmUpAndBursts(t *testing.T) {
	if second, last := floors([]float64{1, 2, 9, 5, 7, 9}); second != 5 || last != 7 {
		t.Errorf("got %v and %v, want 5 and 7", second, last)
	}
}
