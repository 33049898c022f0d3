package caddysessions

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddysessions/caddy-sessions/handlers"
)

func init() {
	caddy.RegisterModule(new(handlers.Dashboard))
	httpcaddyfile.RegisterHandlerDirective("session_dashboard", parseDashboard)
	// With the other handlers that respond, and so after all authentication.
	httpcaddyfile.RegisterDirectiveOrder("session_dashboard", httpcaddyfile.Before, "respond")
}

// parseDashboard reads the directive:
//
//	session_dashboard [<matcher>]
func parseDashboard(helper httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	helper.Next()
	if helper.NextArg() || helper.NextBlock(0) {
		return nil, helper.Err("session_dashboard takes only a matcher, such as /sessions")
	}
	return new(handlers.Dashboard), nil
}
