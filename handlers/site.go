package handlers

import (
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddysessions/caddy-sessions/session"
)

// A site is a Handler together with the store, which opens after provisioning.
type site struct {
	*Handler
	manager *session.Manager
	names   *session.Names
	tally   *session.Tally // nil if there is no source
}

func (h *Handler) openSite() (*site, error) {
	manager, err := h.app.Manager()
	if err != nil {
		return nil, err
	}
	aliases := h.aliases()
	s := &site{Handler: h, manager: manager, names: manager.Names(aliases)}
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
	for _, route := range h.server.Routes {
		if !h.isIn(route) {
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

func (h *Handler) isIn(route caddyhttp.Route) bool {
	return slices.ContainsFunc(route.Handlers, func(handler caddyhttp.MiddlewareHandler) bool {
		if sub, ok := handler.(*caddyhttp.Subroute); ok {
			return slices.ContainsFunc(sub.Routes, h.isIn)
		}
		other, _ := handler.(*Handler)
		return other == h
	})
}
