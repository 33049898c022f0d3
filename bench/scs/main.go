// Command scs is Caddy with one more handler, which keeps an app's cookies in
// Redis through alexedwards/scs: what an operator could write in an afternoon.
//
//	scs <redis address> sliding|fixed
package main

import (
	"net/http"
	"strings"
	"time"

	"github.com/alexedwards/scs/goredisstore"
	"github.com/alexedwards/scs/v2"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"github.com/redis/go-redis/v9"
)

func main() {
	caddy.RegisterModule(handler{})
	httpcaddyfile.RegisterHandlerDirective("scs", parse)
	httpcaddyfile.RegisterDirectiveOrder("scs", httpcaddyfile.Before, "reverse_proxy")
	caddycmd.Main()
}

type handler struct {
	Redis  string `json:"redis"`
	Expiry string `json:"expiry"`

	sessions *scs.SessionManager
}

func parse(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	var m handler
	h.Next()
	if !h.AllArgs(&m.Redis, &m.Expiry) {
		return nil, h.ArgErr()
	}
	return &m, nil
}

func (handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.scs", New: func() caddy.Module { return new(handler) }}
}

var _ caddy.Provisioner = (*handler)(nil)

func (h *handler) Provision(caddy.Context) error {
	h.sessions = scs.New()
	h.sessions.Store = goredisstore.New(redis.NewClient(&redis.Options{Addr: h.Redis, PoolSize: 64}))
	if h.Expiry == "sliding" {
		h.sessions.IdleTimeout = time.Hour
	}
	return nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) (err error) {
	h.sessions.LoadAndSave(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookies := h.sessions.Keys(r.Context())
		for i, name := range cookies {
			cookies[i] = h.sessions.GetString(r.Context(), name)
		}
		r.Header.Del("Cookie")
		if len(cookies) > 0 {
			r.Header.Set("Cookie", strings.Join(cookies, "; "))
		}
		err = next.ServeHTTP(keeper{&caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, r, h.sessions}, r)
	})).ServeHTTP(w, r)
	return err
}

// keeper moves a response's cookies into the session.
type keeper struct {
	*caddyhttp.ResponseWriterWrapper
	request  *http.Request
	sessions *scs.SessionManager
}

func (k keeper) WriteHeader(status int) {
	for _, line := range k.Header()["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		name, _, _ := strings.Cut(pair, "=")
		k.sessions.Put(k.request.Context(), name, pair)
	}
	k.Header().Del("Set-Cookie")
	k.ResponseWriterWrapper.WriteHeader(status)
}
