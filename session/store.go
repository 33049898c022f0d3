package session

import (
	"context"
	"errors"
	"time"
)

// Store keeps sealed records, their indexes, and the log through which nodes
// learn of each other's revocations. It holds no policy and reads no clock of
// the node's: times are Unix milliseconds by the clock that Time reports.
//
// Absence is a result, never an error. Any call may take effect twice.
// Package storetest has the contract.
type Store interface {
	// Load returns a record for each id.
	Load(ctx context.Context, ids []ID) ([]Record, error)
	// Enrol adds a session, or changes the standing of one that exists.
	Enrol(ctx context.Context, e Enrolment) (Roll, error)
	// Update rewrites a record if it still starts with the revision.
	Update(ctx context.Context, id ID, revision, data []byte) (ok bool, err error)
	// Touch extends sessions without rewriting them. It never shortens or
	// revives one, and returns those that are gone.
	Touch(ctx context.Context, terms []Term) (gone []ID, err error)
	// Remove deletes sessions and returns their data. Of several callers,
	// only one gets it.
	Remove(ctx context.Context, ids []ID) ([][]byte, error)
	// Replace is Remove for one session, but Load returns the note in its
	// place for a while. It leaves no note if there was nothing to replace.
	Replace(ctx context.Context, id ID, note []byte, ttl time.Duration) ([]byte, error)

	// Due returns up to n sessions whose term ended by the time now, and
	// does not return them again before the time retry.
	Due(ctx context.Context, now, retry int64, n int) ([]ID, error)
	// Scan returns about n members of a set. The first and last cursors are
	// empty. A session that exists throughout is returned at least once.
	Scan(ctx context.Context, set Set, cursor string, n int) (ids []ID, next string, err error)
	// Count returns the number of sessions, in constant time.
	Count(ctx context.Context) (int64, error)

	// Append adds entries to the log, drops those before the position trim
	// unless it is empty, and returns the last new entry's position.
	Append(ctx context.Context, entries [][]byte, trim string, ttl time.Duration) (string, error)
	// Read returns up to n entries from a position on, that one included, and
	// keeps the log for ttl. It fails on a store that cannot be written to,
	// which may have missed entries.
	Read(ctx context.Context, from string, n int, ttl time.Duration) ([]Entry, error)

	// Time returns the store's clock.
	Time(ctx context.Context) (int64, error)
	// Steady fails while nodes may disagree on which server is the store.
	Steady(ctx context.Context) error
	// Status describes the store, in constant time. Unless it is thorough, it
	// may leave out what only advice needs.
	Status(ctx context.Context, thorough bool) (Status, error)
	// Kind is Embedded, or the name of a store that nodes share.
	Kind() string
	Close() error
}

// Embedded is the Kind of a store that belongs to one node.
const Embedded = "embedded"

// ErrBadCursor is returned for a cursor that no earlier page gave.
var ErrBadCursor = errors.New("the cursor is not the `next` of an earlier page")

// Record is a session as it is stored.
type Record struct {
	ID ID
	// Data is nil if there is no record.
	Data []byte
	// Seen is the last use that was stored, or zero if the session is not in
	// its user's index.
	Seen int64
}

// Term says how long a session lasts, unless it is used again.
type Term struct {
	ID      ID
	Seen    int64
	Expires int64
	// TTL is how long from now the store keeps the session if no node removes
	// it. It outlasts Expires, so that a node can report the expiry.
	TTL time.Duration
}

// Enrolment is the argument of Store.Enrol.
type Enrolment struct {
	Term
	// Data is the record of a new session, or nil for one that exists.
	Data []byte
	// Place is the session's place in the queue of anonymous sessions, or
	// zero to be outside it.
	Place int64
	// MaxQueue is the queue's limit.
	MaxQueue int
	// WantPeers asks for Roll.Peers.
	WantPeers bool
}

// Roll is the state of a user's index at the instant of an enrolment.
type Roll struct {
	// Count is the size of the index, or zero if the session is gone.
	Count int
	// Peers are the user's other sessions in the tenant, without Data.
	Peers []Record
	// Overflow are the sessions with the lowest places, taken off the queue
	// to make room for a new one. The caller removes them.
	Overflow []ID
}

// MaxOverflow bounds Roll.Overflow, so that a lowered limit is reached in steps.
const MaxOverflow = 16

// Set selects sessions to scan. The zero Set has them all.
type Set struct {
	User      *UserTag
	Anonymous bool
}

// Entry is one entry of the log.
type Entry struct {
	Position string
	At       int64
	Data     []byte
}
