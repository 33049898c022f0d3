package boltstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"

	bolt "go.etcd.io/bbolt"

	"github.com/caddysessions/caddy-sessions/session"
)

// buckets is one transaction. The keys of an index end in an id, and its
// sequence is its size.
type buckets struct {
	rows   *bolt.Bucket // id → row
	users  *bolt.Bucket // index by user tag
	expiry *bolt.Bucket // index by due
	queue  *bolt.Bucket // index by place
	log    *bolt.Bucket // sequence → time, entry

	err error // the first write that failed
}

// The names carry the version of the format.
var bucketNames = [...][]byte{[]byte("rows.1"), []byte("users.1"), []byte("expiry.1"), []byte("anonymous.1"), []byte("log.1")}

func createBuckets(tx *bolt.Tx) error {
	for _, name := range bucketNames {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return nil
}

func bucketsOf(tx *bolt.Tx) *buckets {
	b := new(buckets)
	for i, bucket := range [...]**bolt.Bucket{&b.rows, &b.users, &b.expiry, &b.queue, &b.log} {
		*bucket = tx.Bucket(bucketNames[i])
	}
	return b
}

func (b *buckets) check(errs ...error) { b.err = cmp.Or(b.err, cmp.Or(errs...)) }

// A row is stored as its four times, then its data.
type row struct {
	id    session.ID
	seen  int64 // zero for the note that Replace leaves
	due   int64
	place int64
	keep  int64 // when its TTL runs out
	data  []byte
}

func (r *row) times() [4]*int64 { return [...]*int64{&r.seen, &r.due, &r.place, &r.keep} }

func (r *row) extend(t session.Term) *row {
	r.seen, r.due, r.keep = max(r.seen, t.Seen), t.Expires, max(r.keep, now()+t.TTL.Milliseconds())
	return r
}

// indexKeys returns the row's keys in users, expiry and queue; nil where it has none.
func (r *row) indexKeys() (keys [3][]byte) {
	if r == nil {
		return keys
	}
	if user := r.id.User(); r.seen != 0 {
		keys[0] = append(user[:], r.id[:]...)
	}
	keys[1] = ordered(r.due, r.id[:])
	if r.place != 0 {
		keys[2] = ordered(r.place, r.id[:])
	}
	return keys
}

func (b *buckets) get(id session.ID) *row {
	value := b.rows.Get(id[:])
	if value == nil {
		return nil
	}
	r := &row{id: id}
	for _, t := range r.times() {
		*t, value = int64(binary.BigEndian.Uint64(value)), value[8:]
	}
	r.data = bytes.Clone(value)
	return r
}

// live is get for rows that are sessions.
func (b *buckets) live(id session.ID) *row {
	if r := b.get(id); r != nil && r.seen != 0 && r.keep > now() {
		return r
	}
	return nil
}

func (b *buckets) put(r *row) {
	b.reindex(b.get(r.id), r)
	value := make([]byte, 0, 8*len(r.times())+len(r.data))
	for _, t := range r.times() {
		value = binary.BigEndian.AppendUint64(value, uint64(*t))
	}
	b.check(b.rows.Put(r.id[:], append(value, r.data...)))
}

func (b *buckets) delete(r *row) {
	b.reindex(r, nil)
	b.check(b.rows.Delete(r.id[:]))
}

func (b *buckets) reindex(old, current *row) {
	from, to := old.indexKeys(), current.indexKeys()
	for i, index := range [...]*bolt.Bucket{b.users, b.expiry, b.queue} {
		if bytes.Equal(from[i], to[i]) {
			continue
		}
		if from[i] != nil {
			b.check(index.Delete(from[i]), index.SetSequence(index.Sequence()-1))
		}
		if to[i] != nil {
			b.check(index.Put(to[i], []byte{}), index.SetSequence(index.Sequence()+1))
		}
	}
}

// ids yields the ids in an index, and their keys: those with the prefix, from a key on.
func ids(index *bolt.Bucket, prefix, from []byte) iter.Seq2[session.ID, []byte] {
	return func(yield func(session.ID, []byte) bool) {
		if len(from) == 0 {
			from = prefix
		}
		c := index.Cursor()
		for key, _ := c.Seek(from); key != nil && bytes.HasPrefix(key, prefix); key, _ = c.Next() {
			if !yield(idIn(key), key) {
				return
			}
		}
	}
}

func idIn(key []byte) session.ID { return session.ID(key[len(key)-len(session.ID{}):]) }

// ordered returns bytes that sort by n, then by rest.
func ordered(n int64, rest []byte) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(rest)), uint64(n)), rest...)
}
