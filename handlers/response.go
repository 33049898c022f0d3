package handlers

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

// inspect takes what concerns the session out of the response's header. It
// reports whether the user page must be asked before that can be committed.
func (e *exchange) inspect() (ask bool) {
	header, c := e.ResponseWriter.Header(), &e.change
	unsafe, redirect := !isSafe(e.method), isRedirect(e.status)
	c.Decisive, c.Embedded = unsafe || redirect, e.context.embedded
	if header["Set-Cookie"] != nil {
		e.takeCookies(header)
	}
	if e.source == nil {
		return false
	}
	if values, ok := header[e.source.header]; ok {
		delete(header, e.source.header)
		// The app cannot know the user from cookies that it was not sent.
		if user := strings.TrimSpace(values[len(values)-1]); user != "" || !e.withheld {
			c.Verdict, c.User = session.Answered, user
		}
	}

	var effect jar.Effect
	if e.took {
		effect = e.visit.Jar().Effect(c.Cookies, e.manager.Now(), 0) & jar.Changed
	}
	switch s := e.visit.Session(); e.source.From {
	case FromCookie:
		if effect != 0 {
			c.Verdict, c.User = session.Answered, e.source.inJar(e.visit.Jar().With(c.Cookies, e.manager.Now()))
		}
	case FromPage:
		anonymous := s != nil && s.User == ""
		return c.Decisive && effect != 0 || s != nil && redirect || effect&jar.Deleted != 0 ||
			anonymous && (unsafe || effect&jar.Added != 0)
	}
	return false
}

func isRedirect(status int) bool {
	return status/100 == 3 && status != http.StatusNotModified
}

// takeCookies moves the app's kept cookies from the header to the change.
func (e *exchange) takeCookies(header http.Header) {
	j, now := e.visit.Jar(), e.manager.Now()
	skew := clockSkew(header, now)
	var cookies []jar.Cookie
	lines := slices.DeleteFunc(slices.Clone(header["Set-Cookie"]), func(line string) (hidden bool) {
		if slices.Contains(e.presetCookies(), line) {
			return false
		}
		c, err := jar.Parse(line, e.origin, now, skew)
		ours := e.classify(&c, j, err == nil && !c.Expired(now))
		switch {
		case c.Mode == jar.Pass:
		case errors.Is(err, jar.ErrInsecure):
			e.advise("the app sets a Secure cookie, which is dropped since the request came over HTTP; "+
				"if a load balancer ends TLS, name it in the server's `trusted_proxies`", c.Name)
		case err == nil && !c.HostOnly && c.Domain != e.origin.Host && (e.domain == "" || !jar.DomainMatch(c.Domain, e.domain)):
			e.advise("the app sets a cookie for a parent domain, but the session covers one host; add `cookie_domain "+c.Domain+"`", c.Name)
		}
		accepted := err == nil && (!e.context.embedded || c.SameSite == jar.None)
		if accepted {
			cookies = append(cookies, c)
		}
		if c.Mode == jar.Pass {
			return false
		}
		e.took = true
		if c.Expired(now) {
			return ours // the browser may have a copy from before
		}
		if accepted && c.Mode == jar.Mirror {
			e.mirrors = append(e.mirrors, line)
			return false
		}
		return true
	})
	if header["Set-Cookie"] = lines; len(lines) == 0 {
		delete(header, "Set-Cookie")
	}
	if e.took {
		e.change.Cookies = append(e.placesOfPassed(j, cookies), cookies...)
	}
}

// classify sets the cookie's mode and rank, and learns its name if it is to be
// stored. It reports whether the name is one of our own.
func (e *exchange) classify(c *jar.Cookie, j jar.Jar, stored bool) (ours bool) {
	if e.isOurs(c.Name) {
		c.Mode = jar.Hide
		return true
	}
	folded := jar.FoldName(c.Name)
	mode, rule, known := e.known(c.Name, folded, j)
	if c.Mode = mode; !known {
		c.Mode = e.guess(c, folded)
	}
	blind := e.source == nil || e.source.is(FromValue) // to the app's own logins
	switch {
	case rule != nil && len(rule.pattern) == 1:
		c.Rank = jar.Login
	case e.change.Decisive && blind:
		c.Rank = jar.Likely
	}
	if rule == nil && stored && c.Mode != jar.Pass {
		rank := c.Rank
		if known && j.Find(c) == nil {
			rank++ // a second session has it, so it is no one-off
		}
		e.names.Learn(folded, c.Mode, rank)
	}
	if blind && j.Empty() {
		c.Rank = max(c.Rank, jar.Likely) // many apps log in the first cookie that they set
	}
	return false
}

// placesOfPassed notes the browser's own cookies when the jar gains one, since
// they come before it in the Cookie header.
func (e *exchange) placesOfPassed(j jar.Jar, set []jar.Cookie) []jar.Cookie {
	if len(e.passed) == 0 || !slices.ContainsFunc(set, func(c jar.Cookie) bool { return c.Mode != jar.Pass && j.Find(&c) == nil }) {
		return nil
	}
	var places []jar.Cookie
	for _, p := range e.passed[:min(len(e.passed), jar.MaxPassed)] {
		if !slices.ContainsFunc(j, func(c jar.Cookie) bool { return c.Name == p.Name }) && len(p.Name) < 128 {
			places = append(places, jar.Cookie{Name: p.Name, Domain: e.origin.Host, HostOnly: true, Path: "/"})
		}
	}
	return places
}

// clockSkew is how far the app's clock is ahead, if that is more than its Date
// header's rounding and the journey explain. Browsers correct for it too.
func clockSkew(header http.Header, now int64) int64 {
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		if skew := date.UnixMilli() - now; max(skew, -skew) > 5000 {
			return skew
		}
	}
	return 0
}

func (e *exchange) presetCookies() []string {
	for _, f := range e.preset {
		if f.name == "Set-Cookie" {
			return f.values
		}
	}
	return nil
}

// commit stores the change, and completes the header. It reports false if the
// response must give way to e.failure.
func (e *exchange) commit() bool {
	header, c := e.ResponseWriter.Header(), &e.change
	var err error
	switch {
	case e.cut.Load():
		err = errRevoked
	case header["Clear-Site-Data"] != nil && e.origin.Secure && clearsCookies(header["Clear-Site-Data"]):
		err = e.visit.Logout() // the browser is about to drop the token
	case e.took || c.Verdict != session.Unasked:
		err = e.store(*c)
	}
	if err != nil {
		_ = e.refuse(err)
		return false
	}
	if e.mirrors != nil && (e.visit.Over() || e.visit.Session() == nil) {
		header["Set-Cookie"] = slices.DeleteFunc(header["Set-Cookie"], func(line string) bool { return slices.Contains(e.mirrors, line) })
	}
	if e.reply(header) || e.took {
		keepFromSharedCaches(header)
	}
	e.sent = header["Set-Cookie"]
	if declared := header["Trailer"]; declared != nil {
		header["Trailer"] = withoutOptions(declared, func(name string) bool { return name == "set-cookie" })
	}
	return true
}

// store commits a change, and learns from it.
func (e *exchange) store(c session.Change) error {
	before := e.visit.Session()
	if err := e.visit.Commit(c); err != nil || e.source == nil {
		return err
	}
	switch s := e.visit.Session(); {
	case s == nil || s.User == "":
		if (before == nil || before.User == "") && !isSafe(e.method) && e.status < http.StatusBadRequest {
			e.tally.Miss()
		}
	case before == nil || before.ID != s.ID:
		e.tally.Match()
		for _, cookie := range e.visit.Jar() {
			if folded := jar.FoldName(cookie.Name); cookie.Mode != jar.Pass && e.rules.find(folded) == nil {
				e.names.Learn(folded, cookie.Mode, max(cookie.Rank, jar.Likely))
			}
		}
	}
	return nil
}

func clearsCookies(lines []string) bool {
	all := strings.Join(lines, ",")
	return strings.Contains(all, `"cookies"`) || strings.Contains(all, `"*"`)
}

// keepFromSharedCaches makes a response private. Without its Set-Cookie, a
// cache would no longer see that it is one user's.
func keepFromSharedCaches(header http.Header) {
	directives := withoutOptions(header["Cache-Control"], func(d string) bool {
		return d == "public" || strings.HasPrefix(d, "private") || strings.HasPrefix(d, "s-maxage")
	})
	header["Cache-Control"] = []string{strings.Join(append([]string{"private"}, directives...), ", ")}
	for name := range header {
		// CDNs and nginx obey these first.
		if strings.HasSuffix(name, "-Cache-Control") || name == "Surrogate-Control" || name == "X-Accel-Expires" {
			delete(header, name)
		}
	}
}

// withoutOptions returns the items of comma-separated header lines, less those
// that drop selects by their lower case.
func withoutOptions(lines []string, drop func(string) bool) (items []string) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			if item = strings.TrimSpace(item); item != "" && !drop(strings.ToLower(item)) {
				items = append(items, item)
			}
		}
	}
	return items
}

// scrubTrailers removes cookies and the user's name from what the app added to
// the header after its body.
func (e *exchange) scrubTrailers() {
	header := e.ResponseWriter.Header()
	delete(header, http.TrailerPrefix+"Set-Cookie")
	if len(header["Set-Cookie"]) > len(e.sent) {
		header["Set-Cookie"] = e.sent
	}
	if e.source.is(FromHeader) {
		delete(header, e.source.header)
		delete(header, http.TrailerPrefix+e.source.header)
	}
}
