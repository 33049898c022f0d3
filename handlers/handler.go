// Package handlers is the HTTP side of sessions: the edge handler, its user
// sources, the admin API and the pages.
package handlers

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
)

// AppName is the name of the Caddy app that owns the store.
const AppName = "sessions"

// App is what the handlers need of that app.
type App interface {
	// Manager opens the store if need be, since requests can come before Start.
	Manager() (*session.Manager, error)
	// Expect tells the app, while it is provisioned, of a handler's idle timeout.
	Expect(idle time.Duration)
	// Requests counts the requests that are using the store.
	Requests() *atomic.Int64
}

// Handler keeps an app's cookies on the server and gives the browser an opaque
// token in their place, so that sessions can be listed, timed out and revoked
// without changing the app.
//
// It sets these placeholders:
//
// Placeholder | Description
// ------------|------------
// `{http.session.id}` | The session's public id, which opens nothing
// `{http.session.user}` | The session's user
// `{http.session.tenant}` | The request's tenant
type Handler struct {
	// A preset with the user source and cookie names of a well-known app:
	// dokuwiki, gitea, jupyterhub, mediawiki, redmine or wordpress. The other
	// fields override it.
	App string `json:"app,omitempty"`

	// How to tell who is logged in. Without it, sessions have no user and are
	// revoked by id or tenant.
	User *Source `json:"user,omitempty"`

	// The group of sessions that this handler opens. Placeholders are allowed.
	// Default: cookie_domain, or else the request's host without its port.
	Tenant string `json:"tenant,omitempty"`

	// How long a session lasts without a request. Default: 1h.
	IdleTimeout caddy.Duration `json:"idle_timeout,omitempty"`

	// How long a session lasts however much it is used. Default: 24h.
	Lifetime caddy.Duration `json:"lifetime,omitempty"`

	// The most sessions that one user may have in a tenant.
	MaxSessions int `json:"max_sessions,omitempty"`

	// What a login over max_sessions does: "evict_oldest" (the default), or
	// "refuse", which answers 403.
	OnMaxSessions string `json:"on_max_sessions,omitempty"`

	// Names of cookies to keep on the server only. A * stands for any text.
	Hide []string `json:"hide,omitempty"`

	// Names of cookies to keep on the server, with a copy for the page's scripts.
	Mirror []string `json:"mirror,omitempty"`

	// Names of cookies to leave alone, both ways.
	Pass []string `json:"pass,omitempty"`

	// Requests, such as polling, that do not extend the idle timeout.
	PassiveRaw caddyhttp.RawMatcherSets `json:"passive,omitempty" caddy:"namespace=http.matchers"`

	// The name of the token's cookie. Default: __Host-caddy_session on HTTPS
	// (__Secure-caddy_session with cookie_domain), and caddy_session on HTTP.
	CookieName string `json:"cookie_name,omitempty"`

	// A domain whose subdomains share one session.
	CookieDomain string `json:"cookie_domain,omitempty"`

	// The path of a page where users see and end their own sessions.
	Devices string `json:"devices,omitempty"`

	app     App
	server  *caddyhttp.Server
	logger  *zap.Logger
	policy  session.Policy
	source  *source // nil if there is none
	rules   rules
	passive caddyhttp.MatcherSets
	domain  string // CookieDomain, as browsers read it
	site    func() (*site, error)
	advised sync.Map // the advice that has been logged
}

// The values of Handler.OnMaxSessions.
const (
	EvictOldest = "evict_oldest"
	Refuse      = "refuse"
)

const (
	defaultIdleTimeout = time.Hour
	defaultLifetime    = 24 * time.Hour
	// maxTimeout is as long as browsers keep a cookie.
	maxTimeout = 400 * 24 * time.Hour
)

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.session", New: func() caddy.Module { return new(Handler) }}
}

// Provision sets up the handler. It does not touch the store.
func (h *Handler) Provision(ctx caddy.Context) error {
	if err := h.Compile(); err != nil {
		return err
	}
	if h.PassiveRaw != nil {
		sets, err := ctx.LoadModule(h, "PassiveRaw")
		if err != nil {
			return fmt.Errorf("loading the passive matchers: %w", err)
		}
		if err := h.passive.FromInterface(sets); err != nil {
			return err
		}
	}
	app, err := ctx.App(AppName)
	if err != nil {
		return err
	}
	h.app, h.logger = app.(App), ctx.Logger()
	h.app.Expect(min(h.policy.Idle, h.policy.Lifetime))
	var ok bool
	if h.server, ok = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); !ok {
		return errors.New("session must be part of an HTTP server")
	}
	h.server.RegisterConnContext(rememberConn)
	h.site = sync.OnceValues(h.openSite)
	return nil
}

// Compile checks the configuration and prepares what follows from it alone, so
// that the Caddyfile adapter can report mistakes too.
func (h *Handler) Compile() error {
	preset, err := findPreset(h.App)
	if err != nil {
		return err
	}
	if h.source, err = compileSource(h.User, preset); err != nil {
		return err
	}
	if h.rules, err = compileRules(h, preset); err != nil {
		return err
	}
	h.domain = strings.Trim(strings.ToLower(h.CookieDomain), ". ")
	h.policy = session.Policy{
		Idle:          cmp.Or(time.Duration(h.IdleTimeout), defaultIdleTimeout),
		Lifetime:      cmp.Or(time.Duration(h.Lifetime), defaultLifetime),
		MaxSessions:   h.MaxSessions,
		Refuse:        h.OnMaxSessions == Refuse,
		Sourced:       h.source != nil,
		Authenticated: h.source.is(FromValue),
	}
	switch p := &h.policy; {
	case min(p.Idle, p.Lifetime) < time.Second || max(p.Idle, p.Lifetime) > maxTimeout:
		return errors.New("idle_timeout and lifetime must be between 1s and 400d")
	case h.IdleTimeout != 0 && p.Idle > p.Lifetime:
		return fmt.Errorf("idle_timeout (%v) is longer than lifetime (%v), so it would never apply; raise lifetime", p.Idle, p.Lifetime)
	case h.MaxSessions < 0:
		return errors.New("max_sessions must be at least 1")
	case h.OnMaxSessions != "" && (h.MaxSessions == 0 || h.OnMaxSessions != EvictOldest && !p.Refuse):
		return fmt.Errorf("max_sessions takes a number, then %s or %s", EvictOldest, Refuse)
	case !p.Sourced && (h.MaxSessions > 0 || h.Devices != ""):
		return errors.New("max_sessions and devices need to know who the user is; add an `app` or `user` line")
	case h.Devices != "" && !strings.HasPrefix(h.Devices, "/"):
		return fmt.Errorf("devices takes a path, such as /%s", h.Devices)
	}
	return checkTokenCookie(h.CookieName, h.domain)
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) (err error) {
	ctx := r.Context()
	if p, ok := ctx.Value(probeKey{}).(*probe); ok {
		return p.pass(w, r, next)
	}
	cookies := r.Header["Cookie"]
	vars := ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
	if outer, ok := vars[exchangeVar].(*exchange); ok {
		if !outer.done {
			return next.ServeHTTP(w, r) // two session lines match this request
		}
		cookies = outer.cookies // this is a route of handle_errors
	}

	site, err := h.site()
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	requests := h.app.Requests()
	requests.Add(1)
	defer requests.Add(-1)

	e := newExchange(site, w, r, vars, cookies)
	vars[exchangeVar] = e
	defer func() { err = e.finish(err, recover()) }()
	if err := e.begin(); err != nil {
		return e.refuse(err)
	}
	if h.Devices != "" && e.origin.Path == h.Devices {
		return e.serveDevices()
	}
	return next.ServeHTTP(e, e.cancellable())
}

// advise logs, once, which line the operator needs.
func (h *Handler) advise(message, cookie string) {
	if _, logged := h.advised.LoadOrStore(message, true); !logged {
		h.logger.Warn(message, zap.String("cookie", cookie))
	}
}

// Interface guards
var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
