package browser_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// A sequence is what one browser does on one site, with a restart after each sitting.
type sequence struct {
	seed       uint64
	subdomains bool // several hosts, under cookie_domain
	sourced    bool // with a `user` line
	sittings   [sittings][]step
	names      map[string]usage
}

// usage is what a sequence does with a cookie's name.
type usage struct {
	lines  int // of Set-Cookie
	passed bool
}

const (
	sittings        = 3
	stepsPerSitting = 10
	// shortLife is the Max-Age of the cookies that expire during a restart.
	shortLife = time.Second
	// site stands for the site's domain in hosts and Set-Cookie lines.
	site = "SITE"
)

// A step is one request, and those that it is redirected to.
type step struct {
	how  string // typed, link, form, fetch, post (by fetch), image or frame
	from string // the host of the page that makes the request
	hops []hop
}

// A hop is a request, and what the app answers.
type hop struct {
	host, path string
	setCookie  []string
	login      bool
	redirect   int // the status that leads to the next hop
}

func (s step) String() string {
	text := s.how
	if s.how != "typed" {
		text += " from " + s.from
	}
	for _, h := range s.hops {
		text += fmt.Sprintf("\n\t%s%s sets %q", h.host, h.path, h.setCookie)
		if h.login {
			text += ", logs in"
		}
		if h.redirect != 0 {
			text += fmt.Sprint(", ", h.redirect)
		}
	}
	return text
}

// A cookie is a name that a sequence uses. It is either always kept or always
// passed, since the browser's copy of a name that was once kept is removed.
type cookie struct {
	name, scope string
	kept        bool
}

type generator struct {
	*rand.Rand
	*sequence
	cookies []cookie
	values  int
	// reachable is set if the token goes with every cross-site request.
	reachable bool
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func newSequence(seed uint64) *sequence {
	g := &generator{
		Rand:     rand.New(rand.NewPCG(seed, 0)),
		sequence: &sequence{seed: seed, sourced: seed&1 != 0, subdomains: seed&2 != 0, names: map[string]usage{}},
	}
	if g.reachable = seed&4 != 0; g.reachable {
		anchor := hop{host: "www." + site, path: "/", setCookie: []string{"anchor=1; HttpOnly; Secure; SameSite=None; Max-Age=9999"}}
		g.sittings[0] = []step{{how: "typed", hops: []hop{anchor}}}
	}
	for i := range g.sittings {
		for range stepsPerSitting {
			g.sittings[i] = append(g.sittings[i], g.step())
		}
		last := hop{host: g.host(), path: "/a/b/c"}
		if g.oneIn(2) {
			last.setCookie = []string{g.line(g.cookie(false), fmt.Sprint("Max-Age=", shortLife.Seconds()))}
		}
		g.sittings[i] = append(g.sittings[i], step{how: "post", from: last.host, hops: []hop{last}})
	}
	return g.sequence
}

func (g *generator) host() string {
	if !g.subdomains {
		return "www." + site
	}
	return pick(g, "www."+site, "www."+site, "api."+site, site)
}

func (g *generator) step() step {
	s := step{how: pick(g, "typed", "link", "form", "fetch", "fetch", "post", "post"), from: g.host()}
	tokenless := false
	if g.oneIn(3) {
		s.how, s.from = pick(g, "link", "form", "form", "fetch", "post", "image", "frame"), elsewhere
		tokenless = s.how != "link" && !g.reachable
	}
	for {
		h := hop{host: g.host(), path: pick(g, "/", "/a", "/a/", "/a/b", "/a/b/c", "/a/b/c", "/ab", "/A/b", "/%C3%A9/x")}
		// A request with no token starts a second session, which by design
		// neither overwrites the first's cookies nor shares its login.
		for range pick(g, 0, 0, 1, 1, 2, 3) {
			h.setCookie = append(h.setCookie, g.line(g.cookie(tokenless), g.expiry()))
		}
		h.login = g.sourced && !tokenless && g.oneIn(8)
		if g.oneIn(4) {
			h.redirect = pick(g, 302, 303, 307)
		}
		if s.hops = append(s.hops, h); h.redirect == 0 {
			return s
		}
	}
}

func (g *generator) cookie(fresh bool) cookie {
	if !fresh && len(g.cookies) > 0 && g.oneIn(2) {
		c := pick(g, g.cookies...)
		if g.oneIn(4) {
			c.scope = g.scope()
		}
		return c
	}
	form := pick(g, "c%d", "c%d", "c%d", "c%d", "a[%d]", "a.b %d", "é%d", "__Secure-%d", "__Host-%d", "__host-%d", "__Http-%d")
	c := cookie{name: fmt.Sprintf(form, len(g.cookies)), scope: g.scope(), kept: !g.oneIn(5)}
	if strings.EqualFold(form, "__Host-%d") && !g.oneIn(3) {
		c.scope = "; Path=/"
	}
	g.cookies = append(g.cookies, c)
	return c
}

func (g *generator) scope() string {
	return pick(g, "", "", "; Path=/", "; Path=/", "; path=/", "; Path=/a", "; Path=/a/", "; Path=/a/b", "; Path=a", "; Path=/%C3%A9") +
		pick(g, "", "", "", "", "", "; Domain="+site, "; Domain="+site, "; domain=."+site, "; Domain=WWW."+site,
			"; Domain=", "; Domain=test", "; Domain="+elsewhere)
}

func (g *generator) expiry() string {
	const past, future = "Thu, 01 Jan 1970 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"
	switch g.IntN(6) {
	case 0:
		return pick(g, "Max-Age=0", "max-age=-1", "Expires="+past, "expires=Thu, 01-Jan-70 00:00:01 GMT", "Max-Age=0; Expires="+future)
	case 1, 2:
		return pick(g, "Max-Age=3600", "Expires="+future, "Expires=Fri Jan  1 00:00:00 2100", "Expires="+past+"; Max-Age=3600")
	}
	return pick(g, "", "", "", "Max-Age=soon", "Expires=never")
}

func (g *generator) line(c cookie, expiry string) string {
	g.values++
	g.names[c.name] = usage{g.names[c.name].lines + 1, !c.kept}
	value := fmt.Sprintf(pick(g, "v%d", "v%d", "v%d", `"v %d"`, `{"a":[%d,2]}`, `v\%d`, "v%d==", "é%d", "\xff%d", "v%d%%3B"), g.values)
	var httpOnly string
	if c.kept && g.oneIn(2) {
		httpOnly = pick(g, "HttpOnly", "httponly")
	} else if c.kept {
		value += "-as-long-as-a-credential"
	}
	line := c.name + pick(g, "=", "=", " = ") + value + c.scope
	for _, attribute := range []string{
		expiry, httpOnly, pick(g, "Secure", "Secure", "secure", ""),
		pick(g, "", "", "SameSite=Lax", "SameSite=Strict", "samesite=strict", "SameSite=None", "SameSite=Other"),
	} {
		if attribute != "" {
			line += pick(g, "; ", ";") + attribute
		}
	}
	return line
}
