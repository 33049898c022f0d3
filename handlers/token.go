package handlers

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/publicsuffix"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

const (
	plainName  = "caddy_session"
	hostName   = "__Host-" + plainName
	secureName = "__Secure-" + plainName
)

// The token's companions are named after it, with these endings. All but the
// first two tell us something by being sent or not.
const (
	versionSuffix = ".v" // the session's version, so that no node serves an older one
	extraSuffix   = ".k" // and a serial: a session.Reply's Extra
	unsureSuffix  = ".w" // responses overlapped, so the version may have been lowered
	openSuffix    = ".b" // has no expiry: the browser has not been closed
	laxSuffix     = ".l" // the request may carry Lax cookies
	strictSuffix  = ".s" // the request may carry Strict cookies
	landedSuffix  = ".r" // the response that set the token was a redirect

	// A second token, with companions of its own: see stash.go.
	stashSuffix = ".x"
)

const (
	// unsureSeconds outlasts the log's telling every node of the latest version.
	unsureSeconds = 5
	maxExtras     = 32
)

func checkTokenCookie(name, domain string) error {
	suffix, _ := publicsuffix.PublicSuffix(domain)
	switch {
	case name != "" && !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("cookie_name %q has characters that a cookie's name cannot; use letters, digits, - and _", name)
	case domain == "":
		return nil
	case strings.HasPrefix(strings.ToLower(name), "__host-"):
		return errors.New("browsers refuse a __Host- cookie that has a domain; start cookie_name with __Secure- instead")
	case suffix == domain || (&http.Cookie{Name: plainName, Domain: domain}).Valid() != nil:
		return fmt.Errorf("browsers refuse cookies for the domain %q; write one like example.com, with no scheme, port or *", domain)
	}
	return nil
}

func (h *Handler) tokenName(https bool) string {
	switch {
	case h.CookieName != "" || !https:
		return cmp.Or(h.CookieName, plainName)
	case h.domain != "":
		return secureName
	}
	return hostName
}

// cutToken returns what follows base in the name of a token or a companion.
func cutToken(name, base string) (suffix string, ok bool) {
	suffix, ok = strings.CutPrefix(name, base)
	return suffix, ok && (suffix == "" || suffix[0] == '.')
}

// isOurs reports whether the name is one that this handler, or one with the
// default name, may use on either scheme.
func (h *Handler) isOurs(name string) bool {
	for _, base := range [...]string{plainName, hostName, secureName, h.CookieName} {
		if _, ok := cutToken(name, base); ok && base != "" {
			return true
		}
	}
	return false
}

// A keyring is a token and its companions, as the browser sent them.
type keyring struct {
	name     string
	claim    session.Claim
	hasToken bool
	version  uint64 // as in the cookie

	open, lax, strict, landed bool
	extras                    []string // their suffixes
}

func (k *keyring) receive(suffix, value string) {
	switch suffix {
	case "":
		// The newest comes last: a browser has two after cookie_domain is changed.
		if token, ok := session.ParseToken(value); ok {
			k.claim.Token, k.hasToken = token, true
		}
	case versionSuffix:
		k.version, _ = strconv.ParseUint(value, 36, 64) // junk is no version of this session
	case unsureSuffix:
		k.claim.Unsure = true
	case openSuffix:
		k.open = true
	case laxSuffix:
		k.lax = true
	case strictSuffix:
		k.strict = true
	case landedSuffix:
		k.landed = true
	default:
		if token, ok := session.ParseToken(value); ok && len(k.extras) < maxExtras && suffix == extraName(token) {
			k.claim.Extra, k.extras = append(k.claim.Extra, token), append(k.extras, suffix)
		}
	}
}

func extraName(t session.Token) string { return extraSuffix + t.Hint() }

// The version cookie ends in bits of the id, so that an earlier session's is ignored.
const idBits = 24

func idMark(id session.ID) uint64 {
	return uint64(binary.BigEndian.Uint32(id.Serial()) >> (32 - idBits))
}

// opens gives the visit the token's session, if it has one.
func (k *keyring) opens(v *session.Visit) error {
	if !k.hasToken {
		return nil
	}
	if k.claim.Version = 1; k.version&(1<<idBits-1) == idMark(k.claim.Token.ID) {
		k.claim.Version = k.version >> idBits
	}
	return v.Open(&k.claim)
}

// reply sets the cookies that the visit calls for, and reports whether there were any.
func (e *exchange) reply(header http.Header) bool {
	if e.visit.Reply == (session.Reply{}) && e.keys.extras == nil && !e.dropStash {
		return false
	}
	before := len(header["Set-Cookie"])
	if e.dropStash {
		e.forget(header, e.stash)
	}
	switch s := e.visit.Session(); {
	case s == nil || e.visit.Over():
		if e.visit.Reply.Ended {
			e.forget(header, e.keys)
		}
	case e.visit.Reply != (session.Reply{}) || e.keys.extras != nil:
		e.renew(header, s)
	}
	return len(header["Set-Cookie"]) > before
}

// renew brings the browser's token and companions up to date with the session.
func (e *exchange) renew(header http.Header, s *session.Session) {
	k, reply := e.keys, &e.visit.Reply
	// Companions that speak for the token must be sent whenever it is.
	lasting := int(max((s.Deadline()-e.manager.Now()+999)/1000, 1))
	like := http.Cookie{SameSite: http.SameSiteLaxMode, Partitioned: s.Shape.Partitioned}
	if s.Shape.CrossSite {
		like.SameSite = http.SameSiteNoneMode
	}
	if s.Shape.Persistent {
		like.MaxAge = lasting
	}
	set := func(suffix, value string, sameSite http.SameSite, maxAge int) {
		e.setCookie(header, http.Cookie{Name: k.name + suffix, Value: value, SameSite: sameSite, MaxAge: maxAge, Partitioned: like.Partitioned})
	}
	if reply.Token != nil {
		set("", reply.Token.Reveal(), like.SameSite, like.MaxAge)
	}
	if reply.Extra != nil {
		set(extraName(*reply.Extra), reply.Extra.Reveal(), like.SameSite, like.MaxAge)
	}
	for _, suffix := range k.extras {
		set(suffix, "", like.SameSite, -1)
	}
	if s.Shape.Persistent && s.Transient() && (!k.open || reply.Token != nil) {
		set(openSuffix, "1", like.SameSite, 0)
	}
	if s.Shape.CrossSite && (!k.lax || reply.Token != nil) {
		set(laxSuffix, "1", http.SameSiteLaxMode, lasting)
	}
	if s.Holds(func(c jar.Cookie) bool { return c.SameSite == jar.Strict }) && (!k.strict || reply.Token != nil) {
		set(strictSuffix, "1", http.SameSiteStrictMode, lasting)
	}
	if k == e.stash && reply.Token != nil && isRedirect(e.status) {
		set(landedSuffix, "1", like.SameSite, like.MaxAge)
	}
	if reply.Overlapped {
		set(unsureSuffix, "1", like.SameSite, unsureSeconds)
	}
	if s.Version > 1 {
		set(versionSuffix, strconv.FormatUint(s.Version<<idBits|idMark(s.ID), 36), like.SameSite, like.MaxAge)
	}
}

// forget deletes the token and the companions that the browser showed.
func (e *exchange) forget(header http.Header, k *keyring) {
	gone := http.Cookie{MaxAge: -1, SameSite: http.SameSiteLaxMode}
	if e.context.embedded && e.origin.Secure {
		gone.SameSite = http.SameSiteNoneMode // no other kind is taken there
	}
	suffixes := append([]string{""}, k.extras...)
	for suffix, sent := range map[string]bool{
		versionSuffix: k.version != 0, openSuffix: k.open, laxSuffix: k.lax, strictSuffix: k.strict, landedSuffix: k.landed,
	} {
		if sent {
			suffixes = append(suffixes, suffix)
		}
	}
	for _, suffix := range suffixes {
		gone.Name = k.name + suffix
		e.setCookie(header, gone)
	}
}

func (e *exchange) setCookie(header http.Header, c http.Cookie) {
	c.Path, c.Domain, c.HttpOnly = "/", e.domain, true
	c.Secure = e.https || c.SameSite == http.SameSiteNoneMode || c.Partitioned ||
		strings.HasPrefix(c.Name, "__Host-") || strings.HasPrefix(c.Name, "__Secure-")
	header["Set-Cookie"] = append(header["Set-Cookie"], c.String())
}
