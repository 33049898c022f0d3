// Package session keeps browsers' cookie jars on the server, and decides who
// may open them. It knows nothing of Caddy or HTTP.
//
// A Manager owns one Store. A request is a Visit, which opens a session with
// the browser's Token and commits what the app's response did to it. Operators
// list, revoke and block through the Manager.
//
// Times are Unix milliseconds by the store's clock, so that nodes agree on
// them whatever their own clocks say.
package session

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// Session is one revision of a session. It is shared between requests, so its
// State is never modified.
type Session struct {
	ID ID

	seen int64 // the last use that the store knew of when this was read
	key  *key
	use  *use // guarded by the session's shard
	// cleared is the edition of the ledger that last had nothing against it.
	cleared atomic.Uint64

	State
	revision [RevisionSize]byte
	size     int // of the encoded State
}

// State is the part of a session that is sealed and stored.
type State struct {
	Tenant, User  string
	IP, UserAgent string

	Created int64
	// Version counts the changes that the app or the browser can see.
	Version uint64
	// Issued is the Version at which the browser last had to be given new
	// cookies of ours.
	Issued uint64
	Shape  Shape
	// Asked is when the app was last asked who the user is.
	Asked int64
	// Doubt is since when a possible login or logout has been unanswered, or zero.
	Doubt int64

	since          int64 // when the login began: revocations from then on cover it
	idle, lifetime int64
	sourced        bool // a source would have named the user, had there been one
	provisional    bool // anonymous, whatever its name, until the token comes back
	views          []view
}

// Shape is how far the token must reach to carry every cookie in the jar. It
// only grows.
type Shape struct {
	// Persistent tokens outlive the browser.
	Persistent bool
	// CrossSite tokens are sent with SameSite=None.
	CrossSite bool
	// Partitioned tokens belong to the site that embeds the app.
	Partitioned bool
}

// Deadline is when the session ends however much it is used.
func (s *State) Deadline() int64 { return s.Created + s.lifetime }

// Holds reports whether any cookie that the session keeps satisfies f.
func (s *State) Holds(f func(jar.Cookie) bool) bool {
	return slices.ContainsFunc(s.views, func(v view) bool { return v.cookies.Holds(f) })
}

// Transient reports whether the session holds cookies that end with the browser.
func (s *State) Transient() bool { return s.Holds(isTransient) }

func isTransient(c jar.Cookie) bool { return c.Expires == 0 }

// expires is when the session ends if its last use was at the time seen.
func (s *State) expires(seen int64) int64 { return min(seen+s.idle, s.Deadline()) }

// unconfirmed reports whether the session still waits for its token to come back.
func (s *Session) unconfirmed() bool {
	return (s.User == "" || s.provisional) && s.seen <= s.Created
}

// anonymous reports whether the session counts against the cap on such sessions.
func (s *Session) anonymous() bool {
	return s.unconfirmed() || s.User == "" && s.sourced
}

// place orders anonymous sessions for eviction: by age, but first all those
// whose browser never came back.
func (s *Session) place() int64 {
	const cameBack = 1 << 45
	switch {
	case s.unconfirmed():
		return s.Created
	case s.anonymous():
		return s.Created + cameBack
	}
	return 0
}

// Info is what an operator may know of a session.
type Info struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"tenant"`
	User      string    `json:"user"`
	Created   time.Time `json:"created"`
	LastSeen  time.Time `json:"last_seen"`
	Expires   time.Time `json:"expires"`
	IP        string    `json:"ip"`
	UserAgent string    `json:"user_agent"`
	// Cookies has the names of the kept cookies.
	Cookies []string `json:"cookies"`
}

func (s *Session) info(seen, now int64) Info {
	names := []string{}
	for _, v := range s.views {
		for _, c := range v.cookies {
			if v.until == 0 && c.Mode != jar.Pass && !c.Expired(now) {
				names = append(names, c.Name)
			}
		}
	}
	slices.Sort(names)
	return Info{
		ID:        s.ID.String(),
		Tenant:    s.Tenant,
		User:      s.User,
		Created:   utc(s.Created),
		LastSeen:  utc(seen),
		Expires:   utc(s.expires(seen)),
		IP:        s.IP,
		UserAgent: expandAgent.Replace(s.UserAgent),
		Cookies:   slices.Compact(names),
	}
}

func utc(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// A User-Agent would be the largest part of most records. The phrases that
// browsers share are stored as one control byte each, which no header can
// contain. The list is part of the stored format: add to its end only.
var shortenAgent, expandAgent = phrasebook(
	"Mozilla/5.0 (",
	"Windows NT 10.0; Win64; x64",
	"Macintosh; Intel Mac OS X 10",
	"X11; Linux x86_64",
	"Linux; Android ",
	"iPhone; CPU iPhone OS ",
	") AppleWebKit/537.36 (KHTML, like Gecko) Chrome/",
	") AppleWebKit/605.1.15 (KHTML, like Gecko) Version/",
	") Gecko/20100101 Firefox/",
	" Safari/537.36",
	" Safari/60",
	".0.0.0",
)

func phrasebook(phrases ...string) (shorten, expand *strings.Replacer) {
	var pairs []string
	for i, phrase := range phrases {
		pairs = append(pairs, phrase, string(rune('\n'+i)))
	}
	shorten = strings.NewReplacer(pairs...)
	slices.Reverse(pairs)
	return shorten, strings.NewReplacer(pairs...)
}
