package handlers

import (
	"path"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddysessions/caddy-sessions/session"
)

// A site is a Handler together with the store, which opens after provisioning.
type site struct {
	*Handler
	manager *session.Manager
	names   *session.Names
	tally   *session.Tally // nil if there is no source
	prefix  string         // of the paths that handle_path sends here
}

func (h *Handler) openSite() (*site, error) {
	manager, err := h.app.Manager()
	if err != nil {
		return nil, err
	}
	aliases := h.aliases()
	s := &site{Handler: h, manager: manager, names: manager.Names(aliases)}
	s.prefix, _ = h.locate(h.routes(), nil)
	if h.source != nil {
		s.tally = manager.Tally("`user " + h.source.From + "` of " + aliases[0])
	}
	return s, nil
}

// aliases names the site in a way that is the same on every node, and that no
// request can choose: learned cookie names are filed under it.
func (h *Handler) aliases() []string {
	switch {
	case h.Tenant != "" && !strings.Contains(h.Tenant, "{"):
		return []string{h.Tenant}
	case h.domain != "":
		return []string{h.domain}
	}
	var hosts []string
	for _, route := range h.routes() {
		if _, found := h.locate(caddyhttp.RouteList{route}, nil); !found {
			continue
		}
		for _, matcher := range slices.Concat(route.MatcherSets...) {
			if m, ok := matcher.(*caddyhttp.MatchHost); ok {
				hosts = append(hosts, *m...)
			}
		}
	}
	if len(hosts) == 0 {
		return []string{"*"}
	}
	slices.Sort(hosts)
	return hosts
}

// routes returns the server's routes, with those of handle_errors.
func (h *Handler) routes() caddyhttp.RouteList { return withErrors(h.server.Routes, h.server.Errors) }

func withErrors(routes caddyhttp.RouteList, errors *caddyhttp.HTTPErrorConfig) caddyhttp.RouteList {
	if errors == nil {
		return routes
	}
	return slices.Concat(routes, errors.Routes)
}

// locate finds the handler among routes, and returns what the handle_path
// blocks around it strip from a request's path. Invoked has the named routes
// that led here, since one may invoke itself.
func (h *Handler) locate(routes caddyhttp.RouteList, invoked []string) (stripped string, found bool) {
	for _, route := range routes {
		prefix := stripped
		for _, handler := range route.Handlers {
			switch handler := handler.(type) {
			case *Handler:
				if handler == h {
					return prefix, true
				}
			case *rewrite.Rewrite:
				prefix = strings.TrimSuffix(path.Join("/", prefix, handler.StripPathPrefix), "/")
			case *caddyhttp.Subroute:
				if inner, ok := h.locate(withErrors(handler.Routes, handler.Errors), invoked); ok {
					return prefix + inner, true
				}
			case *caddyhttp.Invoke:
				if named := h.server.NamedRoutes[handler.Name]; named != nil && !slices.Contains(invoked, handler.Name) {
					if inner, ok := h.locate(caddyhttp.RouteList{*named}, append(invoked, handler.Name)); ok {
						return prefix + inner, true
					}
				}
			}
		}
		if len(route.MatcherSets) == 0 {
			stripped = prefix
		}
	}
	return "", false
}
