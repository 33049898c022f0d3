package handlers

import (
	"errors"
	"net/http"
	"net/textproto"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

// How long the app is taken at its word on who the user is, and how soon it
// is asked again after it failed to say.
const (
	askEvery = time.Minute
	askAgain = 5 * time.Second
)

var errUnanswered = errors.New("there may have been a login, but the user page does not say whose")

// begin opens the request's session, and gives the request the app's cookies.
func (e *exchange) begin() (err error) {
	if e.passive != nil {
		if e.visit.Passive, err = e.passive.AnyMatchWithError(e.r); err != nil {
			return err
		}
	}
	e.context = fetchContextOf(e.r)
	theirs := e.splitCookies()
	if err := e.openSession(); err != nil {
		return err
	}
	copies := e.sift(theirs)
	e.dropForgeries()
	if err := e.identify(); err != nil {
		return err
	}
	e.inject(copies)
	return nil
}

// splitCookies files our cookies in the keyrings, and returns the others.
func (e *exchange) splitCookies() []jar.Pair {
	e.main.name = e.tokenName(e.https)
	var theirs []jar.Pair
	for _, line := range e.cookies {
		for text := range strings.SplitSeq(line, ";") {
			text = textproto.TrimString(text)
			name, value := jar.SplitPair(text)
			if suffix, ok := cutToken(name, e.main.name); !ok {
				if text != "" && !e.isOurs(name) {
					if theirs == nil {
						theirs = make([]jar.Pair, 0, 8)
					}
					theirs = append(theirs, jar.Pair{Name: name, Value: value, Text: text})
				}
			} else if rest, stashed := cutToken(suffix, stashSuffix); stashed {
				e.stashed().receive(rest, value)
			} else {
				e.main.receive(suffix, value)
			}
		}
	}
	return theirs
}

// sift sets e.passed to the client's cookies that the app may see, and returns
// the client's copies of kept ones.
func (e *exchange) sift(theirs []jar.Pair) (copies []jar.Pair) {
	// Only the names that the fleet has learned keep a revoked credential out.
	// A node that may have missed some lets nothing through that could be one.
	var checked, current bool
	j := e.visit.Jar()
	e.passed = slices.DeleteFunc(theirs, func(p jar.Pair) bool {
		folded := jar.FoldName(p.Name)
		if !checked && !harmless(folded, p.Value) && e.rules.find(folded) == nil {
			checked, current = true, e.names.Current()
		}
		if e.keeps(p.Name, folded, j) {
			copies = append(copies, p)
			return true
		}
		return e.smuggles(p, j) || checked && !current && !harmless(folded, p.Value) && e.rules.find(folded) == nil
	})
	return copies
}

var pathSessionID = regexp.MustCompile(`(?i);jsessionid=[^/;?]*`)

// dropForgeries removes the other ways in which a client could speak for the session.
func (e *exchange) dropForgeries() {
	r := e.r
	if strings.Contains(r.URL.Path, ";") && pathSessionID.MatchString(r.URL.Path) && e.keeps("JSESSIONID", "jsessionid", nil) {
		r.URL.Path = pathSessionID.ReplaceAllString(r.URL.Path, "")
		r.URL.RawPath = pathSessionID.ReplaceAllString(r.URL.RawPath, "")
		r.RequestURI = r.URL.RequestURI()
	}
	// The proxy would remove every header that Connection names.
	for i, line := range r.Header["Connection"] {
		if len(line) >= len("cookie") && !strings.EqualFold(line, "keep-alive") {
			options := slices.DeleteFunc(strings.Split(line, ","), func(o string) bool { return strings.EqualFold(strings.TrimSpace(o), "cookie") })
			r.Header["Connection"][i] = strings.Join(options, ",")
		}
	}
	if !e.source.is(FromHeader) {
		return
	}
	for name, values := range r.Header {
		if sameHeader(name, e.source.header) {
			// What forward_auth has just copied from its gateway is not the client's.
			if copied, _ := e.repl.GetString("http.reverse_proxy.header." + name); !slices.Equal(values, []string{copied}) {
				delete(r.Header, name)
			}
		}
	}
}

// sameHeader reports whether CGI may give two headers one name: it has no
// letter case, and "_" for punctuation.
func sameHeader(a, b string) bool {
	fold := func(c byte) byte {
		if lower := c | 0x20; 'a' <= lower && lower <= 'z' || '0' <= c && c <= '9' {
			return lower
		}
		return '_'
	}
	return slices.EqualFunc([]byte(a), []byte(b), func(x, y byte) bool { return fold(x) == fold(y) })
}

// identify settles who the user is, where that cannot wait for the response.
func (e *exchange) identify() error {
	v, s := &e.visit, e.visit.Session()
	if s != nil && s.User != "" && e.tally != nil {
		e.tally.Match()
	}
	closed := s != nil && s.Shape.Persistent && !e.keys.open && e.keys.claim.Version >= s.Issued && s.Transient()
	if closed {
		if err := v.Reopen(); err != nil {
			return err
		}
	}
	switch {
	case e.source.is(FromValue):
		return e.authenticate()
	case s == nil || v.Over():
		return nil
	case e.source.is(FromCookie) && closed:
		return v.Commit(session.Change{Verdict: session.Answered, User: e.source.inJar(v.Jar())})
	case e.source.is(FromPage):
		return e.askBeforeRequest(s, closed)
	}
	return nil
}

// authenticate gives the user whom Caddy has authenticated a session.
func (e *exchange) authenticate() error {
	user := strings.TrimSpace(e.repl.ReplaceAll(e.source.Value, ""))
	if user == "" {
		e.tally.Miss()
		return nil
	}
	e.tally.Match()
	// A block has revoked the user's sessions, so one that is open proves there is none.
	if s := e.visit.Session(); s != nil && s.User == user && !e.visit.Over() {
		return nil
	}
	if err := e.visit.Admissible(user); err != nil || e.visit.Over() {
		return err
	}
	return e.visit.Commit(session.Change{Verdict: session.Answered, User: user, Embedded: e.context.embedded})
}

// askBeforeRequest asks the user page, if a question is open or the last answer is old.
func (e *exchange) askBeforeRequest(s *session.Session, closed bool) error {
	pending := s.User == "" && s.Doubt != 0
	if !pending && !closed {
		every := askEvery
		if s.Doubt != 0 {
			every = askAgain
		} else if s.User == "" && !isSafe(e.r.Method) {
			return nil // it is asked after the response; before, it could spoil a login form
		}
		if due, err := e.visit.Question(every); !due {
			return err
		}
	}
	change := session.Change{Overdue: true}
	if e.ask(&change); change.Verdict == session.Answered {
		return e.store(change)
	}
	if pending {
		return errUnanswered
	}
	return nil
}

// inject replaces the request's cookies with those that a browser would have
// sent to the app.
func (e *exchange) inject(copies []jar.Pair) {
	j := e.visit.Jar()
	if j == nil && e.cookies == nil {
		return
	}
	request := jar.Request{Origin: e.origin, Now: e.visit.Began(), Passed: e.passed}
	if s := e.visit.Session(); j != nil {
		// A request that set out before the token became cross-site lacks the
		// companion, though it may be same-site.
		early := e.keys.claim.Version < s.Issued && !e.context.withholdsLax
		request.NoLax, request.NoStrict = s.Shape.CrossSite && !e.keys.lax && !early, !e.keys.strict
		e.withheld = j.Holds(func(c jar.Cookie) bool {
			return c.SameSite == jar.Lax && request.NoLax || c.SameSite == jar.Strict && request.NoStrict
		})
		request.Skip = func(c *jar.Cookie) bool { return e.skips(c, copies) }
	}
	setCookieHeader(e.r.Header, j.Header(&request))
}

// skips reports whether a kept cookie is withheld from the app.
func (e *exchange) skips(c *jar.Cookie, copies []jar.Pair) bool {
	if e.Pass != nil && !e.keeps(c.Name, jar.FoldName(c.Name), jar.Jar{*c}) {
		return true // it was kept before the operator named it
	}
	if c.Mode != jar.Mirror {
		return false
	}
	named := func(p jar.Pair) bool { return p.Name == c.Name }
	i := slices.IndexFunc(copies, named)
	if i >= 0 && e.keys.claim.Version == e.visit.Session().Version &&
		!slices.ContainsFunc(copies, func(p jar.Pair) bool { return named(p) && p.Value == c.Value }) {
		e.advise("a script has changed a mirrored cookie, and the app does not see the change; "+
			"if the cookie is not a credential, name it on a `pass` line", c.Name)
	}
	return i < 0 // a script has deleted it
}

// setCookieHeader writes a single line, since FastCGI would join several with commas.
func setCookieHeader(header http.Header, line string) {
	if line == "" {
		delete(header, "Cookie")
	} else {
		header["Cookie"] = []string{line}
	}
}

// fetchContext is how a request relates to the site.
type fetchContext struct {
	// embedded is set for a request from within another site's page.
	embedded bool
	// withholdsLax is set if the browser may have kept Lax cookies back.
	withholdsLax bool
}

func fetchContextOf(r *http.Request) fetchContext {
	first := func(name string) string {
		if values := r.Header[name]; len(values) > 0 {
			return values[0]
		}
		return ""
	}
	switch site := first("Sec-Fetch-Site"); {
	case site == "cross-site":
		dest, mode := first("Sec-Fetch-Dest"), first("Sec-Fetch-Mode")
		embedded := dest != "" && dest != "document" || mode != "" && mode != "navigate"
		return fetchContext{embedded, embedded || !isSafe(r.Method)}
	case site == "" && !isSafe(r.Method) && first("Origin") != "":
		// Browsers send no Sec-Fetch-Site over plain HTTP.
		origin, err := url.Parse(first("Origin"))
		return fetchContext{withholdsLax: err != nil || !strings.EqualFold(origin.Host, r.Host)}
	}
	return fetchContext{}
}

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodConnect
}
