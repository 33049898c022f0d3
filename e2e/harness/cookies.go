package harness

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Cookie is a cookie as a Browser holds it. net/http's type will not do: it
// drops or quotes values that browsers keep.
type Cookie struct {
	Name, Value, Path string
	SameSite          string
	Secure, HTTPOnly  bool
	Expires           time.Time // zero: until the browser closes
}

// Expired reports whether the cookie is a deletion, or has run out.
func (c Cookie) Expired() bool { return !c.Expires.IsZero() && !c.Expires.After(time.Now()) }

// ParseSetCookie reads a Set-Cookie line from the response to requestPath.
func ParseSetCookie(line, requestPath string) Cookie {
	pair, rest, _ := strings.Cut(line, ";")
	name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
	attrs := map[string]string{}
	for attr := range strings.SplitSeq(rest, ";") {
		key, text, _ := strings.Cut(strings.TrimSpace(attr), "=")
		attrs[strings.ToLower(key)] = text
	}
	c := Cookie{Name: name, Value: value, Path: attrs["path"], SameSite: attrs["samesite"]}
	_, c.Secure = attrs["secure"]
	_, c.HTTPOnly = attrs["httponly"]
	if !strings.HasPrefix(c.Path, "/") {
		c.Path = path.Dir(requestPath)
	}
	if seconds, err := strconv.Atoi(attrs["max-age"]); err == nil {
		c.Expires = time.Now().Add(time.Duration(seconds) * time.Second)
	} else if date, err := time.Parse("Mon, 2 Jan 2006 15:04:05 MST", strings.ReplaceAll(attrs["expires"], "-", " ")); err == nil {
		c.Expires = date
	}
	return c
}

// SetCookie stores a cookie, or deletes it if it has expired.
func (b *Browser) SetCookie(c Cookie) {
	c.Path = cmp.Or(c.Path, "/")
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.cookies, func(old Cookie) bool { return old.Name == c.Name && old.Path == c.Path }); i >= 0 {
		b.cookies[i] = c
	} else {
		b.cookies = append(b.cookies, c)
	}
	b.cookies = slices.DeleteFunc(b.cookies, Cookie.Expired)
}

// Cookies returns the cookies that the browser holds, oldest first.
func (b *Browser) Cookies() []Cookie {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.cookies), Cookie.Expired)
}

// Cookie returns the value of the first cookie with this name, or "".
func (b *Browser) Cookie(name string) string {
	for _, c := range b.Cookies() {
		if c.Name == name {
			return c.Value
		}
	}
	return ""
}

// Reopen forgets the cookies that have no expiry, as closing a browser does.
func (b *Browser) Reopen() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cookies = slices.DeleteFunc(b.cookies, func(c Cookie) bool { return c.Expires.IsZero() })
}

// CookieHeader is the Cookie header that the browser would send for a path.
func (b *Browser) CookieHeader(requestPath string) string {
	cookies := b.Cookies()
	slices.SortStableFunc(cookies, func(x, y Cookie) int { return len(y.Path) - len(x.Path) })
	var pairs []string
	for _, c := range cookies {
		if requestPath == c.Path || strings.HasPrefix(requestPath, strings.TrimSuffix(c.Path, "/")+"/") {
			pairs = append(pairs, c.Name+"="+c.Value)
		}
	}
	return strings.Join(pairs, "; ")
}
