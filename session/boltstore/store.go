// Package boltstore keeps one node's sessions in a bbolt file. Every write is
// on disk before it returns.
package boltstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/internal/batch"
)

// Store is a session.Store in a file.
type Store struct {
	db     *bolt.DB
	writes batch.Group[struct{}, func(*buckets) error]
	trail  trail
}

// Open opens the file, or creates it and its directory.
func Open(file string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return nil, err
	}
	db, err := bolt.Open(file, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType, NoFreelistSync: true})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another process; give each Caddy its own `embedded` file, or share `redis`", file)
	} else if err != nil {
		return nil, fmt.Errorf("opening %s: %w", file, err)
	}
	if err := db.Update(createBuckets); err != nil {
		return nil, errors.Join(fmt.Errorf("preparing %s: %w", file, err), db.Close())
	}
	s := &Store{db: db}
	// Writes that arrive together share a transaction, and so its fsync.
	s.writes.Run = func(_ struct{}, jobs []func(*buckets) error) error {
		return s.update(func(tx *bolt.Tx) error {
			b := bucketsOf(tx)
			for _, job := range jobs {
				if err := job(b); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return s, nil
}

func read[T any](s *Store, f func(*buckets) T) (result T, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		result = f(bucketsOf(tx))
		return nil
	})
	return result, err
}

func write[T any](ctx context.Context, s *Store, f func(*buckets) T) (T, error) {
	var result, zero T
	err := s.writes.Do(ctx, struct{}{}, func(b *buckets) error {
		result = f(b)
		return b.err
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

// Load implements session.Store.
func (s *Store) Load(_ context.Context, ids []session.ID) ([]session.Record, error) {
	return read(s, func(b *buckets) []session.Record {
		records := make([]session.Record, len(ids))
		for i, id := range ids {
			records[i].ID = id
			if r := b.get(id); r != nil && r.keep > now() {
				records[i].Data, records[i].Seen = r.data, r.seen
			}
		}
		return records
	})
}

// Enrol implements session.Store.
func (s *Store) Enrol(ctx context.Context, e session.Enrolment) (session.Roll, error) {
	return write(ctx, s, func(b *buckets) (roll session.Roll) {
		r := b.live(e.ID)
		if r == nil {
			if e.Data == nil {
				return roll
			}
			for e.Place != 0 && b.queue.Sequence() >= uint64(e.MaxQueue) && len(roll.Overflow) < session.MaxOverflow {
				first, _ := b.queue.Cursor().First()
				evicted := b.get(idIn(first))
				evicted.place = 0
				b.put(evicted)
				roll.Overflow = append(roll.Overflow, evicted.id)
			}
			r = &row{id: e.ID, data: e.Data}
		}
		r.place = e.Place
		b.put(r.extend(e.Term))

		user := e.ID.User()
		for id := range ids(b.users, user[:], nil) {
			if roll.Count++; e.WantPeers && id != e.ID && id.Tenant() == e.ID.Tenant() {
				roll.Peers = append(roll.Peers, session.Record{ID: id, Seen: b.get(id).seen})
			}
		}
		return roll
	})
}

// Update implements session.Store.
func (s *Store) Update(ctx context.Context, id session.ID, revision, data []byte) (bool, error) {
	return write(ctx, s, func(b *buckets) bool {
		r := b.live(id)
		if r != nil && bytes.HasPrefix(r.data, revision) {
			r.data = data
			b.put(r)
		}
		return r != nil && bytes.Equal(r.data, data)
	})
}

// Touch implements session.Store.
func (s *Store) Touch(ctx context.Context, terms []session.Term) ([]session.ID, error) {
	return write(ctx, s, func(b *buckets) (gone []session.ID) {
		for _, t := range terms {
			if r := b.live(t.ID); r != nil {
				b.put(r.extend(t))
			} else {
				gone = append(gone, t.ID)
			}
		}
		return gone
	})
}

// Remove implements session.Store.
func (s *Store) Remove(ctx context.Context, ids []session.ID) ([][]byte, error) {
	return write(ctx, s, func(b *buckets) [][]byte {
		removed := make([][]byte, len(ids))
		for i, id := range ids {
			if r := b.get(id); r != nil {
				removed[i] = r.data
				b.delete(r)
			}
		}
		return removed
	})
}

// Replace implements session.Store.
func (s *Store) Replace(ctx context.Context, id session.ID, note []byte, ttl time.Duration) ([]byte, error) {
	return write(ctx, s, func(b *buckets) []byte {
		r := b.get(id)
		switch {
		case r == nil, r.seen == 0 && !bytes.Equal(r.data, note):
			return nil
		case r.seen != 0:
			end := now() + ttl.Milliseconds()
			b.put(&row{id: id, due: end, keep: end, data: note})
		}
		return r.data
	})
}

// Due implements session.Store. It also does what TTLs do in Redis.
func (s *Store) Due(ctx context.Context, at, retry int64, n int) ([]session.ID, error) {
	due := func(b *buckets) (rows []*row) {
		for id := range ids(b.expiry, nil, nil) {
			r := b.get(id)
			if r.due > at || len(rows) == n {
				break
			}
			rows = append(rows, r)
		}
		return rows
	}
	// Mostly nothing is, and a write would cost an fsync.
	if rows, err := read(s, due); len(rows) == 0 {
		return nil, err
	}
	return write(ctx, s, func(b *buckets) (claimed []session.ID) {
		for _, r := range due(b) {
			if claimed = append(claimed, r.id); r.keep <= now() {
				b.delete(r)
			} else {
				r.due = retry
				b.put(r)
			}
		}
		return claimed
	})
}

// Scan implements session.Store. Its cursor is the key to start at.
func (s *Store) Scan(_ context.Context, set session.Set, cursor string, n int) ([]session.ID, string, error) {
	var next string
	found, err := read(s, func(b *buckets) (found []session.ID) {
		index, prefix := b.users, []byte(nil)
		if set.User != nil {
			prefix = set.User[:]
		} else if set.Anonymous {
			index = b.queue
		}
		for id, key := range ids(index, prefix, []byte(cursor)) {
			if len(found) == max(n, 1) {
				next = string(key)
				break
			}
			found = append(found, id)
		}
		return found
	})
	return found, next, err
}

// Count implements session.Store.
func (s *Store) Count(context.Context) (int64, error) {
	return read(s, func(b *buckets) int64 { return int64(b.users.Sequence()) })
}

// Append implements session.Store. The log has no TTL: only its node can trim it.
func (s *Store) Append(ctx context.Context, entries [][]byte, trim string, _ time.Duration) (string, error) {
	return write(ctx, s, func(b *buckets) string {
		var key []byte
		for _, e := range entries {
			sequence, err := b.log.NextSequence()
			key = ordered(int64(sequence), nil)
			b.check(err, b.log.Put(key, ordered(now(), e)))
		}
		for first, _ := b.log.Cursor().First(); string(first) < trim && b.err == nil; first, _ = b.log.Cursor().First() {
			b.check(b.log.Delete(first))
		}
		return string(key)
	})
}

// Read implements session.Store.
func (s *Store) Read(_ context.Context, from string, n int, _ time.Duration) ([]session.Entry, error) {
	return read(s, func(b *buckets) (entries []session.Entry) {
		c := b.log.Cursor()
		for k, v := c.Seek([]byte(from)); k != nil && len(entries) < n; k, v = c.Next() {
			entries = append(entries, session.Entry{Position: string(k), At: int64(binary.BigEndian.Uint64(v)), Data: bytes.Clone(v[8:])})
		}
		return entries
	})
}

func now() int64 { return time.Now().UnixMilli() }

// Time implements session.Store.
func (s *Store) Time(context.Context) (int64, error) { return now(), nil }

// Steady implements session.Store.
func (s *Store) Steady(context.Context) error { return nil }

// Kind implements session.Store.
func (s *Store) Kind() string { return session.Embedded }

// Close implements session.Store.
func (s *Store) Close() error { return s.db.Close() }

var _ session.Store = (*Store)(nil)
