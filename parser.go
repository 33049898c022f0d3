package caddysessions

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// A parser reads blocks of options. Its errors never quote a text value, which
// may be a secret.
type parser struct{ *caddyfile.Dispenser }

// options has, for each option's name, what reads the rest of its line.
type options map[string]func() error

// repeatable are the options whose lines add up.
var repeatable = []string{"hide", "mirror", "pass", "passive"}

// block reads an optional block, and blames its first line if check then fails.
func (p parser) block(check func() error, known options) error {
	start := p.Token()
	if p.NextArg() {
		return p.Errf("%s takes no arguments here; its options go in a block, one to a line", start.Text)
	}
	seen := make(map[string]bool)
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := strings.ToLower(p.Val())
		switch {
		case known[name] == nil:
			return p.Errf("unknown option %q; choose from %s", p.Val(), strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case seen[name] && !slices.Contains(repeatable, name):
			return p.Errf("%s is given twice; keep one", name)
		}
		seen[name] = true
		if err := known[name](); err != nil {
			return err
		}
	}
	at := caddyfile.NewDispenser([]caddyfile.Token{start})
	at.Next()
	return parser{at}.locate(check())
}

// locate adds the current file and line to an error, if there is one.
func (p parser) locate(err error) error {
	if err == nil {
		return nil
	}
	return p.WrapErr(err)
}

func (p parser) text(targets ...*string) func() error {
	return func() error {
		name := p.Val()
		if !p.AllArgs(targets...) || slices.ContainsFunc(targets, func(s *string) bool { return *s == "" }) {
			return p.Errf("%s takes %d value(s); quote one that has spaces", name, len(targets))
		}
		return nil
	}
}

func (p parser) list(target *[]string) func() error {
	return func() error {
		name, args := p.Val(), p.RemainingArgs()
		if len(args) == 0 {
			return p.Errf("%s takes one value or more", name)
		}
		*target = append(*target, args...)
		return nil
	}
}

func (p parser) parsed(parse func(string) error) func() error {
	return func() error {
		var text string
		if err := p.text(&text)(); err != nil {
			return err
		}
		return p.locate(parse(text))
	}
}

func (p parser) number(target *int, least int) func() error {
	return p.parsed(func(text string) error { return parseNumber(text, target, least) })
}

func parseNumber(text string, target *int, least int) (err error) {
	if *target, err = strconv.Atoi(text); err != nil || *target < least {
		return fmt.Errorf("%q is not a whole number of at least %d", text, least)
	}
	return nil
}

func (p parser) duration(target *caddy.Duration) func() error {
	return p.parsed(func(text string) error {
		d, err := caddy.ParseDuration(strings.ToLower(text))
		if *target = caddy.Duration(d); err != nil || d <= 0 {
			return fmt.Errorf("%q is not a duration such as 30s, 15m, 12h or 7d", text)
		}
		return nil
	})
}
