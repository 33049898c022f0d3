// Package jar stores and selects cookies as a browser does (RFC 6265bis).
//
// It does not use net/http's cookie types, which refuse or re-quote names and
// values that browsers accept, and miss the dates that apps log out with.
//
// Times are Unix milliseconds.
package jar

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// The limits that browsers apply to one cookie.
const (
	maxPairSize      = 4096
	maxAttributeSize = 1024
	maxAgeSeconds    = 400 * 24 * 60 * 60
)

// The reasons for which a browser ignores a Set-Cookie.
var (
	ErrInvalid  = errors.New("browsers ignore this cookie")
	ErrInsecure = errors.New("a Secure cookie was set over plain HTTP")
)

// SameSite says which cross-site requests carry a cookie.
type SameSite uint8

// A cookie with no SameSite attribute is Lax.
const (
	Lax SameSite = iota
	Strict
	None
)

// Mode says where a cookie lives.
type Mode uint8

const (
	// Pass leaves the cookie to the browser. A jar may note its name, to know
	// its place in the Cookie header, but never its value.
	Pass Mode = iota
	// Hide keeps the cookie in the jar only.
	Hide
	// Mirror keeps the cookie in the jar and gives the browser a copy.
	Mirror
)

// Rank orders cookies for eviction from a full jar, lowest first.
type Rank uint8

// The ranks, by how likely a cookie is to carry a login.
const (
	Ordinary Rank = iota
	Likely
	Login
)

// Cookie is a cookie as a browser stores it. Name and Value are the bytes that
// the app sent, quotes included.
type Cookie struct {
	Name, Value  string
	Domain, Path string
	// Expires is zero for a cookie that ends when the browser closes.
	Expires     int64
	HostOnly    bool
	Secure      bool
	HTTPOnly    bool
	Partitioned bool
	SameSite    SameSite
	Mode        Mode
	Rank        Rank
}

// Origin is the URL of a request, as the browser sees it.
type Origin struct {
	// Host is in lower case and has no port.
	Host string
	// Path is still percent-encoded.
	Path string
	// Secure is true on HTTPS and on loopback hosts.
	Secure bool
}

// Expired reports whether the cookie has ended. Setting such a cookie is how
// an app deletes one.
func (c *Cookie) Expired(now int64) bool {
	return c.Expires != 0 && c.Expires <= now
}

// Parse reads a Set-Cookie line received from the origin at the time now. Skew
// is how far the sender's clock is ahead, and corrects an Expires date. With
// an error, only the cookie's Name, Value and HTTPOnly have meaning.
func Parse(line string, from Origin, now, skew int64) (Cookie, error) {
	pair, attributes, _ := strings.Cut(line, ";")
	c := Cookie{Domain: from.Host, HostOnly: true, Path: defaultPath(from.Path)}
	c.Name, c.Value = SplitPair(pair)

	var domain string
	var hasMaxAge, rootPath bool
	for attribute := range strings.SplitSeq(attributes, ";") {
		name, value, _ := strings.Cut(attribute, "=")
		if value = trim(value); len(value) > maxAttributeSize {
			continue
		}
		switch lowerASCII(trim(name)) {
		case "expires":
			if date, ok := parseDate(value); ok && !hasMaxAge {
				c.Expires = max(1, min(date-skew, now+maxAgeSeconds*1000))
			}
		case "max-age":
			if seconds, ok := parseMaxAge(value); ok {
				c.Expires, hasMaxAge = 1, true
				if seconds > 0 {
					c.Expires = now + min(seconds, maxAgeSeconds)*1000
				}
			}
		case "domain":
			domain = value
		case "path":
			if c.Path, rootPath = value, value == "/"; !strings.HasPrefix(value, "/") {
				c.Path = defaultPath(from.Path)
			}
		case "secure":
			c.Secure = true
		case "httponly":
			c.HTTPOnly = true
		case "partitioned":
			c.Partitioned = true
		case "samesite":
			c.SameSite = sameSites[lowerASCII(value)]
		}
	}

	size := len(c.Name) + len(c.Value)
	switch {
	case size == 0, size > maxPairSize, strings.ContainsFunc(line, isControl):
		return c, ErrInvalid
	case c.Secure && !from.Secure:
		return c, ErrInsecure
	case !c.Secure && (c.SameSite == None || c.Partitioned):
		return c, ErrInvalid
	case !c.setDomain(domain), !c.honoursPrefix(rootPath):
		return c, ErrInvalid
	}
	return c, nil
}

var sameSites = map[string]SameSite{"strict": Strict, "none": None}

// SplitPair splits "name=value". Text with no "=" is a value with no name.
func SplitPair(pair string) (name, value string) {
	name, value, ok := strings.Cut(pair, "=")
	if !ok {
		return "", trim(name)
	}
	return trim(name), trim(value)
}

// setDomain widens a host-only cookie to its Domain attribute, if it may.
func (c *Cookie) setDomain(attribute string) bool {
	if attribute == "" {
		return true
	}
	host, domain := c.Domain, lowerASCII(strings.TrimPrefix(attribute, "."))
	if suffix, _ := publicsuffix.PublicSuffix(domain); suffix == domain || isIP(host) {
		return domain == host
	}
	c.Domain, c.HostOnly = domain, false
	return DomainMatch(host, domain)
}

func (c *Cookie) honoursPrefix(rootPath bool) bool {
	name := c.Name
	if name == "" {
		name = c.Value // it would reach the app looking like a name
	}
	name = lowerASCII(name)
	host := strings.HasPrefix(name, "__host-")
	http := strings.HasPrefix(name, "__http-") || strings.HasPrefix(name, "__host-http-")
	if !host && !http && !strings.HasPrefix(name, "__secure-") {
		return true
	}
	return c.Name != "" && c.Secure && (!http || c.HTTPOnly) && (!host || c.HostOnly && rootPath)
}

// DomainMatch reports whether host is domain or one of its subdomains.
func DomainMatch(host, domain string) bool {
	rest, ok := strings.CutSuffix(host, domain)
	return ok && (rest == "" || strings.HasSuffix(rest, "."))
}

func pathMatch(path, scope string) bool {
	rest, ok := strings.CutPrefix(path, scope)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(scope, "/"))
}

func defaultPath(path string) string {
	if dir, _, _ := strings.CutLast(path, "/"); strings.HasPrefix(dir, "/") {
		return dir
	}
	return "/"
}

func parseMaxAge(s string) (int64, bool) {
	if digits := strings.TrimPrefix(s, "-"); digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, false
	}
	seconds, _ := strconv.ParseInt(s, 10, 64) // saturates on overflow
	return seconds, true
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

func trim(s string) string { return strings.Trim(s, " \t") }

// lowerASCII leaves other letters alone, as browsers do: "ſecure" is no attribute.
func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, s)
}
