package browser_test

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the seed of the first random sequence")
	seeds     = flag.Uint64("sequences", 16, "how many random sequences to run")
)

// elsewhere is the other site, from which cross-site requests come.
const elsewhere = "elsewhere.test"

// echoApp answers as each request's query tells it to, and notes the cookies that it got.
type echoApp struct{ cookies sync.Map }

func (a *echoApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	a.cookies.Store(query.Get("id"), strings.Join(r.Header["Cookie"], "; "))
	w.Header()["Set-Cookie"] = query["set"]
	w.Header()["X-User"] = query["user"]
	w.Header().Set("Cache-Control", "no-store")
	if status, _ := strconv.Atoi(query.Get("status")); status != 0 {
		http.Redirect(w, r, query.Get("to"), status)
		return
	}
	_, _ = io.WriteString(w, pageStart)
}

// A run is a sequence on a domain of its own, and so with cookies of its own.
type run struct {
	*sequence
	domain, port string
}

func (r run) origin(host string) string {
	return "https://" + strings.ReplaceAll(host, site, r.domain) + ":" + r.port
}

func (r run) id(sitting, step, hop int) string { return fmt.Sprint(r.domain, "-", sitting, step, hop) }

// play takes the steps of one sitting.
func (r run) play(b *tab, sitting int) {
	var at string // the host of the tab's page
	for i, s := range r.sittings[sitting] {
		var target string
		for j, h := range slices.Backward(s.hops) {
			query := url.Values{"id": {r.id(sitting, i, j)}, "status": {fmt.Sprint(h.redirect)}, "to": {target}}
			for _, line := range h.setCookie {
				query.Add("set", strings.ReplaceAll(line, site, r.domain))
			}
			if h.login {
				query.Set("user", "alice")
			}
			target = r.origin(h.host) + h.path + "?" + query.Encode()
		}
		if s.how != "typed" && at != s.from {
			b.open(r.origin(s.from) + "/blank")
		}
		at = s.hops[len(s.hops)-1].host
		switch s.how {
		case "typed":
			b.open(target)
		case "link":
			b.follow(target)
		case "form":
			b.post(target, nil)
		default:
			at = s.from
			eval[any](b, subresources[s.how], target)
		}
	}
}

var subresources = map[string]string{
	"fetch": `url => fetch(url, {mode: "no-cors", credentials: "include"}).then(() => null)`,
	"post":  `url => fetch(url, {mode: "no-cors", credentials: "include", method: "POST"}).then(() => null)`,
	"image": `src => new Promise(done => Object.assign(new Image, {src, onerror: () => done()}))`,
	"frame": `src => new Promise(done => document.body.append(Object.assign(document.createElement("iframe"), {src, onload: () => done()})))`,
}

func (r run) caddyfile(app string) string {
	var options string
	if r.sourced {
		options += "user header X-User\n"
	}
	if r.subdomains {
		options += "cookie_domain " + r.domain + "\n"
	}
	// The blank page is only somewhere to start from, and must not settle the session.
	return fmt.Sprintf("%s, *.%[1]s {\n@app not path /blank\nsession @app {\n%s}\nreverse_proxy %s\n}\n", r.domain, options, app)
}

// TestAppSeesTheSameCookies plays random sequences twice in one browser:
// straight to an app, and through the plugin.
func TestAppSeesTheSameCookies(t *testing.T) {
	app := new(echoApp)
	upstream, direct := httptest.NewServer(app), httptest.NewTLSServer(app)
	t.Cleanup(upstream.Close)
	t.Cleanup(direct.Close)
	directURL, err := url.Parse(direct.URL)
	must(t, err)

	var straight, through []run
	caddyfile := elsewhere + " {\nreverse_proxy " + upstream.URL + "\n}\n"
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		s := newSequence(seed)
		straight = append(straight, run{s, fmt.Sprintf("straight%d.test", seed), directURL.Port()})
		r := run{sequence: s, domain: fmt.Sprintf("through%d.test", seed)}
		through, caddyfile = append(through, r), caddyfile+r.caddyfile(upstream.URL)
	}
	caddy := harness.StartCaddy(t, caddyfile)
	caddy.TLSConfig(elsewhere)
	for i, r := range through {
		through[i].port = fmt.Sprint(caddy.HTTPSPort)
		caddy.TLSConfig(r.domain)
		caddy.TLSConfig("www." + r.domain)
	}

	browser := startChromium(t)
	for sitting := range sittings {
		if sitting > 0 {
			expired := time.After(shortLife)
			browser.restart()
			<-expired
		}
		b := browser.tab()
		for _, r := range slices.Concat(straight, through) {
			r.play(b, sitting)
		}
	}

	var requests, cookies int
	for i := range straight {
		r, c := app.compare(t, straight[i], through[i])
		requests, cookies = requests+r, cookies+c
	}
	t.Logf("compared %d requests with %d cookies", requests, cookies)
	if !t.Failed() && (cookies < requests || caddy.Admin.Health().Sessions == 0) {
		t.Error("the sequences set too few cookies to show anything")
	}
}

// compare reports the first request of a sequence that differs, and counts what came before.
func (a *echoApp) compare(t *testing.T, straight, through run) (requests, cookies int) {
	received := func(id string) []string {
		header, ok := a.cookies.Load(id)
		if !ok {
			t.Fatalf("the request %s never reached the app", id)
		}
		return slices.DeleteFunc(strings.Split(header.(string), "; "), func(pair string) bool { return pair == "" })
	}
	var story []string
	for sitting, steps := range straight.sittings {
		for i, s := range steps {
			story = append(story, s.String())
			for j := range s.hops {
				want, got := received(straight.id(sitting, i, j)), received(through.id(sitting, i, j))
				if difference := straight.difference(want, got); difference != "" {
					t.Errorf("-seed %d -sequences 1 (user source: %v, cookie_domain: %v)\n%s\nrequest %d of that step: %s\nstraight: %q\nthrough:  %q",
						straight.seed, straight.sourced, straight.subdomains, strings.Join(story, "\n"), j+1, difference, want, got)
					return requests, cookies
				}
				requests, cookies = requests+1, cookies+len(want)
			}
		}
		story = append(story, "restart")
	}
	return requests, cookies
}

// difference says how two Cookie headers differ, if they do. How passed cookies
// fall among kept ones is not promised: the browser does not send their paths.
func (s *sequence) difference(want, got []string) string {
	sameOrder := func(among func(usage) bool) bool {
		ignored := func(pair string) bool {
			name, _, _ := strings.Cut(pair, "=")
			// Chromium moves a cookie to the end when its value changes. RFC 6265bis does not.
			return s.names[name].lines > 1 || !among(s.names[name])
		}
		return slices.Equal(slices.DeleteFunc(slices.Clone(want), ignored), slices.DeleteFunc(slices.Clone(got), ignored))
	}
	switch {
	case !slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))):
		return "the cookies differ"
	case !sameOrder(func(u usage) bool { return !u.passed }):
		return "the kept cookies are out of order"
	case !sameOrder(func(u usage) bool { return u.passed }):
		return "the passed cookies are out of order"
	}
	return ""
}
