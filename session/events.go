package session

import (
	"time"

	"go.uber.org/zap"
)

// Observer is told what a Manager does. Its methods must not block.
type Observer interface {
	// Event is called on one node of the fleet: the one that made the change.
	Event(Event)
	Lookup(Outcome)
	StoreCall(op string, took time.Duration, err error)
}

// Event is the start or the end of a session.
type Event struct {
	Cause
	ID           ID
	Tenant, User string
	IP           string
}

// Cause is an event's name and reason.
type Cause struct{ Name, Reason string }

// The names of events.
const (
	Created = "created"
	Revoked = "revoked"
	Expired = "expired"
	Ended   = "ended"
)

var (
	byLogin  = Cause{Created, "login"}
	byCookie = Cause{Created, "cookie"}

	byMaxSessions = Cause{Revoked, "max_sessions"}

	byIdle     = Cause{Expired, "idle_timeout"}
	byLifetime = Cause{Expired, "lifetime"}

	byLogout       = Cause{Ended, "logout"}
	bySuccessor    = Cause{Ended, "replaced"}
	byAnonymousCap = Cause{Ended, "max_anonymous"}
	byUserCap      = Cause{Ended, "user_limit"}
)

// Causes returns every cause that an event can have.
func Causes() []Cause {
	causes := []Cause{byLogin, byCookie, byMaxSessions, byIdle, byLifetime, byLogout, bySuccessor, byAnonymousCap, byUserCap}
	for _, reason := range []string{"id", "user", "anonymous", "tenant", "all", "block"} {
		causes = append(causes, Cause{Revoked, reason})
	}
	return causes
}

// Outcome is how the look-up of a token went.
type Outcome uint8

// The outcomes of a look-up.
const (
	Hit     Outcome = iota // found in the cache
	Miss                   // found in the store
	Unknown                // opens no session
	Failed                 // the store could not say
)

func (o Outcome) String() string { return [...]string{"hit", "miss", "unknown", "error"}[o] }

// report sends an event, with an audit line if it concerns a user.
func (m *Manager) report(s *Session, cause Cause) {
	m.notify(s, cause)
	if s.User != "" && cause.Name != Expired {
		m.log().Info("session "+cause.Name,
			zap.String("reason", cause.Reason),
			zap.Stringer("id", s.ID),
			zap.String("tenant", s.Tenant),
			zap.String("user", s.User),
			zap.String("ip", s.IP))
	}
}

func (m *Manager) notify(s *Session, cause Cause) {
	m.opts.Observer.Event(Event{Cause: cause, ID: s.ID, Tenant: s.Tenant, User: s.User, IP: s.IP})
}

type nopObserver struct{}

func (nopObserver) Event(Event)                            {}
func (nopObserver) Lookup(Outcome)                         {}
func (nopObserver) StoreCall(string, time.Duration, error) {}
