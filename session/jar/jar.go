package jar

import (
	"slices"
	"strings"
)

// The limits of one jar.
const (
	MaxSize    = 16 << 10 // bytes of names, values and paths
	MaxCookies = 180      // a browser's limit for one domain
	MaxPassed  = 16       // names of passed cookies whose place is noted
)

// Jar holds cookies in the order in which they were created. A Jar is never
// modified, so it may be shared; its methods return new ones.
type Jar []Cookie

// With returns the jar after a browser would have stored the cookies.
func (j Jar) With(cookies []Cookie, now int64) Jar {
	j = j.Without(func(c Cookie) bool { return c.Expired(now) })
	for _, c := range cookies {
		if c.Mode == Pass {
			c.Value = ""
		}
		i := j.index(&c)
		switch {
		case i >= 0 && c.Expired(now):
			j = slices.Delete(j, i, i+1)
		case i >= 0:
			c.Rank = max(c.Rank, j[i].Rank)
			j[i] = c
		case !c.Expired(now):
			j = append(j, c)
		}
		j = j.evict()
	}
	return j
}

// Changes reduces the cookies of a response to what can matter to a jar: the
// deletions, then as many of the others as fit.
func Changes(cookies []Cookie, now int64) Jar {
	deletions := Jar(cookies).Without(func(c Cookie) bool { return !c.Expired(now) || c.Mode == Pass })
	return append(deletions[:min(len(deletions), MaxCookies)], Jar{}.With(cookies, now)...)
}

// Without returns the jar less the cookies that drop selects.
func (j Jar) Without(drop func(Cookie) bool) Jar {
	return slices.DeleteFunc(slices.Clone(j), drop)
}

// Holds reports whether any kept cookie satisfies f.
func (j Jar) Holds(f func(Cookie) bool) bool {
	return slices.ContainsFunc(j, func(c Cookie) bool { return c.Mode != Pass && f(c) })
}

// Empty reports whether the jar keeps no cookie.
func (j Jar) Empty() bool {
	return !j.Holds(func(Cookie) bool { return true })
}

// Find returns the kept cookie that c would replace, or nil.
func (j Jar) Find(c *Cookie) *Cookie {
	if i := j.index(c); i >= 0 && j[i].Mode != Pass {
		return &j[i]
	}
	return nil
}

// Effect is what storing some cookies does to the kept cookies of a jar.
type Effect uint8

// An Effect is a set of these.
const (
	Added Effect = 1 << iota
	Replaced
	Deleted
	// Renewed means that only attributes, such as the expiry, changed.
	Renewed

	// Changed covers every effect that the app would see.
	Changed = Added | Replaced | Deleted
)

// Effect reports what With would do. Nothing after the time end matters, which
// spares a write for apps that push a distant expiry back on every response.
func (j Jar) Effect(cookies []Cookie, now, end int64) Effect {
	var effect Effect
	next := j.With(cookies, now)
	for _, c := range next {
		if c.Mode == Pass {
			continue
		}
		switch old := j.Find(&c); {
		case old == nil || old.Expired(now):
			effect |= Added
		case old.Value != c.Value:
			effect |= Replaced
		case !old.alike(c, now, end):
			effect |= Renewed
		}
	}
	if j.Holds(func(c Cookie) bool { return !c.Expired(now) && next.Find(&c) == nil }) {
		effect |= Deleted
	}
	return effect
}

// alike reports whether two cookies differ in nothing that matters before end.
// An expiry that is still a minute away is only good to the second.
func (c Cookie) alike(o Cookie, now, end int64) bool {
	a, b := min(c.Expires, end), min(o.Expires, end)
	c.Expires, c.Rank = o.Expires, o.Rank
	return c == o && (a == b || min(a, b) > now+60_000 && max(a-b, b-a) < 1000)
}

func (j Jar) index(c *Cookie) int {
	for i := range j {
		if o := &j[i]; o.Name == c.Name && o.Path == c.Path && o.Domain == c.Domain && o.HostOnly == c.HostOnly {
			return i
		}
	}
	return -1
}

// evict brings the jar within its limits, in place. Ordinary cookies go oldest
// first, as in a browser. Higher ranks go newest first, so that later clutter
// never displaces a login.
func (j Jar) evict() Jar {
	for {
		var size, kept, passed int
		victim, oldestPassed := -1, -1
		for i := range j {
			c := &j[i]
			if c.Mode == Pass {
				if passed++; passed == 1 {
					oldestPassed = i
				}
				continue
			}
			kept++
			size += len(c.Name) + len(c.Value) + len(c.Path)
			if victim < 0 || c.Rank < j[victim].Rank || c.Rank == j[victim].Rank && c.Rank != Ordinary {
				victim = i
			}
		}
		if passed > MaxPassed {
			victim = oldestPassed
		} else if size <= MaxSize && kept <= MaxCookies {
			return j
		}
		j = slices.Delete(j, victim, victim+1)
	}
}

// Request is what decides which cookies a browser sends.
type Request struct {
	Origin
	Now int64
	// NoLax and NoStrict are set on cross-site requests that may not carry
	// cookies of that kind.
	NoLax, NoStrict bool
	// Passed are the browser's own cookies for this request, in its order.
	Passed []Pair
	// Skip, if set, withholds kept cookies.
	Skip func(*Cookie) bool
}

// Pair is one cookie of a Cookie header.
type Pair struct {
	Name, Value string
	// Text is the pair as it was sent.
	Text string
}

// Header returns the Cookie header that a browser holding both the jar and the
// passed cookies would send: longer paths first, then older cookies first.
func (j Jar) Header(r *Request) string {
	var buf [16]*Cookie
	sent, size := buf[:0], 0
	for i := range j {
		if c := &j[i]; c.sentWith(r) {
			sent = append(sent, c)
			size += len(c.Name) + len(c.Value) + len("=; ")
		}
	}
	slices.SortStableFunc(sent, func(a, b *Cookie) int { return len(b.Path) - len(a.Path) })
	for _, p := range r.Passed {
		size += len(p.Text) + len("; ")
	}

	var header strings.Builder
	header.Grow(size)
	write := func(name, text string) {
		if header.Len() > 0 {
			header.WriteString("; ")
		}
		if name != "" {
			header.WriteString(name)
			header.WriteByte('=')
		}
		header.WriteString(text)
	}
	passed := r.Passed
	for _, c := range sent {
		if c.Mode != Pass {
			write(c.Name, c.Value)
			continue
		}
		// The browser's order stands, so all that it sent up to this one is due.
		due := slices.IndexFunc(passed, func(p Pair) bool { return p.Name == c.Name }) + 1
		for _, p := range passed[:due] {
			write("", p.Text)
		}
		passed = passed[due:]
	}
	for _, p := range passed {
		write("", p.Text)
	}
	return header.String()
}

func (c *Cookie) sentWith(r *Request) bool {
	switch {
	case c.Expired(r.Now), c.Secure && !r.Secure, !pathMatch(r.Path, c.Path):
		return false
	case c.Domain != r.Host && (c.HostOnly || !DomainMatch(r.Host, c.Domain)):
		return false
	case c.Mode == Pass:
		return true
	case c.SameSite == Lax && r.NoLax, c.SameSite == Strict && r.NoStrict:
		return false
	}
	return r.Skip == nil || !r.Skip(c)
}
