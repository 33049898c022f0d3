package handlers

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

// exchangeVar is the request variable that marks a request as handled.
const exchangeVar = "session.exchange"

// An exchange is one request and its response. It prepares the request
// (request.go), is the app's ResponseWriter (writer.go), commits what the
// response does to the session (response.go), and ends with it (cut.go).
type exchange struct {
	caddyhttp.ResponseWriterWrapper
	*site
	r     *http.Request
	repl  *caddy.Replacer
	visit session.Visit

	// What the browser sent.
	cookies   []string
	clientIP  string
	origin    jar.Origin
	method    string
	main      keyring
	stash     *keyring
	keys      *keyring // the one of those two that the visit uses
	passed    []jar.Pair
	context   fetchContext
	https     bool
	dropStash bool
	withheld  bool // SameSite kept some of the jar from the app

	// The response.
	preset    []headerField
	presetBuf [2]headerField // for Server and Alt-Svc
	status    int
	change    session.Change
	mirrors   []string // the Set-Cookie lines of mirrored cookies
	sent      []string // the Set-Cookie lines that the browser gets
	hold      *hold
	failure   error // what the browser gets instead
	drain     bool  // the app's body is discarded after a failure, not refused
	took      bool  // some cookie of the response is kept

	cut         atomic.Bool
	mu          sync.Mutex // guards the rest against Cut
	cancel      context.CancelFunc
	cancelsConn bool
	started     bool
	done        bool
}

// A headerField was in the response's header before the app ran.
type headerField struct {
	name   string
	values []string
}

func newExchange(s *site, w http.ResponseWriter, r *http.Request, vars map[string]any, cookies []string) *exchange {
	e := &exchange{site: s, r: r, method: r.Method, cookies: cookies}
	e.ResponseWriter = w
	e.preset = e.presetBuf[:0]
	for name, values := range w.Header() {
		e.preset = append(e.preset, headerField{name, values})
	}
	e.repl = r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	e.repl.Map(e.placeholder)
	e.clientIP, _ = vars[caddyhttp.ClientIPVarKey].(string)

	e.https = r.TLS != nil
	if trusted, _ := vars[caddyhttp.TrustedProxyVarKey].(bool); trusted {
		if protos := r.Header["X-Forwarded-Proto"]; len(protos) > 0 {
			proto, _, _ := strings.Cut(protos[len(protos)-1], ",")
			e.https = strings.EqualFold(strings.TrimSpace(proto), "https")
		}
	}
	// Cookies are scoped by the URL that the browser asked for, before any rewrite.
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	e.origin = jar.Origin{Host: host, Path: cmp.Or(original.URL.EscapedPath(), "/"), Secure: e.https || isLoopback(host)}

	tenant := s.Tenant
	if tenant != "" {
		tenant = e.repl.ReplaceAll(tenant, "")
	}
	e.visit.Request, e.visit.Policy, e.visit.Tenant = e, &s.policy, cmp.Or(tenant, s.domain, host)
	s.manager.Enter(&e.visit)
	return e
}

// isLoopback reports whether browsers trust the host as they do HTTPS.
func isLoopback(host string) bool {
	return jar.DomainMatch(host, "localhost") || host == "::1" ||
		strings.HasPrefix(host, "127.") && !strings.ContainsFunc(host, unicode.IsLetter)
}

// Client implements session.Request.
func (e *exchange) Client() (ip, userAgent string) { return e.clientIP, e.r.UserAgent() }

// String keeps the exchange's cookies out of whatever prints request variables.
func (e *exchange) String() string { return "" }

func (e *exchange) placeholder(key string) (any, bool) {
	field, ok := strings.CutPrefix(key, "http.session.")
	if !ok {
		return nil, false
	}
	switch s := e.visit.Session(); {
	case field == "tenant":
		return e.visit.Tenant, true
	case field != "id" && field != "user":
		return nil, false
	case s == nil:
		return "", true
	case field == "id":
		return s.ID.String(), true
	default:
		return s.User, true
	}
}

// refuse turns an error of the session's into the answer to the request.
func (e *exchange) refuse(err error) error {
	status := http.StatusServiceUnavailable
	if errors.Is(err, session.ErrBlocked) || errors.Is(err, session.ErrTooMany) ||
		errors.Is(err, session.ErrLongName) || errors.Is(err, errRevoked) {
		status = http.StatusForbidden
	}
	header := e.ResponseWriter.Header()
	e.drain = header["Content-Length"] != nil
	clear(header)
	for _, f := range e.preset {
		header[f.name] = f.values
	}
	if e.keys != nil {
		e.reply(header)
	}
	header.Set("Cache-Control", "no-store")
	e.failure = caddyhttp.Error(status, err)
	return e.failure
}

// finish completes the exchange after the next handler has returned or panicked.
func (e *exchange) finish(err error, panicked any) error {
	defer e.leave()
	switch {
	case e.hold == nil && e.failure != nil:
	case e.status == 0:
		// The header is still to be written, by the server or an error route.
		e.status = http.StatusOK
		if err != nil || panicked != nil {
			e.status = http.StatusInternalServerError
		}
		if e.inspect() {
			e.ask(&e.change)
		}
		e.commit()
	default:
		if e.hold != nil {
			e.endHold(panicked == nil)
		}
		e.scrubTrailers()
	}
	if e.failure != nil {
		if err = e.failure; panicked == http.ErrAbortHandler {
			panicked = nil // we refused the body that the proxy was copying
		}
	}
	if err != nil {
		// An error route's upstream is not the app.
		setCookieHeader(e.r.Header, jar.Jar{}.Header(&jar.Request{Passed: e.passed}))
	}
	if panicked == nil && e.failure == nil && e.cut.Load() {
		panicked = http.ErrAbortHandler // the body must not look complete
	}
	if panicked != nil {
		panic(panicked)
	}
	return err
}

func (e *exchange) leave() {
	e.disarm()
	e.visit.Leave()
	if s := e.visit.Last(); s != nil && e.server.Logs != nil {
		e.annotateLog(s)
	}
}

func (e *exchange) annotateLog(s *session.Session) {
	extra := e.r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields)
	extra.Set(zap.Stringer("session_id", s.ID))
	if s.User == "" {
		return
	}
	extra.Set(zap.String("session_user", s.User))
	// This is the log's user_id. Set any earlier, it would be PHP's REMOTE_USER.
	if id, _ := e.repl.GetString("http.auth.user.id"); id == "" {
		e.repl.Set("http.auth.user.id", s.User)
	}
}
