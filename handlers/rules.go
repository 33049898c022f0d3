package handlers

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// wellKnown are the session cookies of common frameworks, some of which are
// not HttpOnly. They are hidden from the first request on.
var wellKnown = []string{
	"PHPSESSID", "JSESSIONID", "JSESSIONIDSSO", "sessionid", "session", "connect.sid",
	"ASP.NET_SessionId", "ASPSESSIONID*", ".ASPXAUTH", "laravel_session", "ci_session",
	"rack.session", "_session_id", "CGISESSID", "CFID", "CFTOKEN", "remember_token",
}

// minCredential is the size below which a cookie's value cannot be a credential.
const minCredential = 16

type rule struct {
	pattern jar.Pattern
	mode    jar.Mode
}

// rules are the configured cookie names, in the order in which they apply:
// the block's, the preset's, then the well-known, and in each the more specific first.
type rules []rule

func compileRules(h *Handler, p *preset) (rules, error) {
	var all rules
	for _, layer := range []map[jar.Mode][]string{
		{jar.Hide: h.Hide, jar.Mirror: h.Mirror, jar.Pass: h.Pass},
		{jar.Hide: p.Hide, jar.Mirror: p.Mirror, jar.Pass: p.Pass},
		{jar.Hide: wellKnown},
	} {
		var compiled rules
		for _, mode := range []jar.Mode{jar.Hide, jar.Mirror, jar.Pass} {
			for _, name := range layer[mode] {
				r := rule{jar.NewPattern(name), mode}
				switch {
				case name == "" || strings.ContainsAny(name, ";=,"):
					return nil, fmt.Errorf("%q is not a cookie's name; separate names with spaces", name)
				case slices.ContainsFunc(compiled, func(o rule) bool { return o.mode != mode && slices.Equal(o.pattern, r.pattern) }):
					return nil, fmt.Errorf("the cookie %q is in more than one of hide, mirror and pass; keep one", name)
				case mode == jar.Pass && h.source.is(FromCookie) && slices.Equal(h.source.name, r.pattern):
					return nil, fmt.Errorf("the cookie %q names the user, so it must be kept; take it out of pass", name)
				}
				compiled = append(compiled, r)
			}
		}
		slices.SortStableFunc(compiled, func(a, b rule) int { return b.pattern.Specificity() - a.pattern.Specificity() })
		all = append(all, compiled...)
	}
	return all, nil
}

// find returns the rule for a folded name, or nil.
func (rs rules) find(folded string) *rule {
	for i := range rs {
		if rs[i].pattern.Match(folded) {
			return &rs[i]
		}
	}
	return nil
}

// known returns a name's mode, if the configuration or the past decides it.
// The rule is nil unless it was the configuration.
func (s *site) known(name, folded string, j jar.Jar) (_ jar.Mode, _ *rule, ok bool) {
	if r := s.rules.find(folded); r != nil && (r.mode != jar.Pass || !s.source.reads(folded)) {
		return r.mode, r, true
	}
	if mode := s.names.Mode(folded); mode != jar.Pass {
		return mode, nil, true
	}
	for i := range j {
		if j[i].Name == name && j[i].Mode != jar.Pass {
			return j[i].Mode, nil, true
		}
	}
	return jar.Pass, nil, false
}

// guess returns the mode of a cookie whose name is new.
func (s *site) guess(c *jar.Cookie, folded string) jar.Mode {
	switch {
	case c.HTTPOnly:
		return jar.Hide
	case harmless(folded, c.Value) && !s.source.reads(folded):
		return jar.Pass
	}
	return jar.Mirror
}

// harmless reports whether a cookie cannot be what logs someone in.
func harmless(folded, value string) bool {
	return len(value) < minCredential || strings.Contains(folded, "csrf") || strings.Contains(folded, "xsrf")
}

// keeps reports whether a client's cookie of this name must be removed.
func (s *site) keeps(name, folded string, j jar.Jar) bool {
	mode, _, _ := s.known(name, folded, j)
	return mode != jar.Pass || s.source.reads(folded)
}

// smuggles reports whether a backend that splits cookies at commas, spaces or
// quotes would find a kept one inside this pair.
func (s *site) smuggles(p jar.Pair, j jar.Jar) bool {
	isBreak := func(r rune) bool { return r == ',' || r == '"' || r <= ' ' }
	if p.Name != "" && !strings.ContainsFunc(p.Text, isBreak) {
		return false
	}
	for text := p.Text; ; {
		before, after, ok := strings.Cut(text, "=")
		if text = after; !ok {
			return false
		}
		before = strings.TrimRightFunc(before, isBreak)
		name := before[strings.LastIndexFunc(before, isBreak)+1:]
		if name != "" && name != p.Name && s.keeps(name, jar.FoldName(name), j) {
			return true
		}
	}
}
