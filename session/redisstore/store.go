// Package redisstore keeps sessions in Redis 7 or later, or Valkey:
//
//	session:<tenant>:{<user>}:<serial>  string      the sealed record
//	user_sessions:{<user>}              sorted set  a user's sessions, by last use
//	session_expiry:{all}                sorted set  every session, by expiry
//	session_anonymous:{all}             sorted set  anonymous sessions, in order of eviction
//	session_log                         stream      what nodes tell each other
//
// The parts in angle brackets are those of a session.ID. Every key gets a TTL
// in the command that creates it, and no command spans Cluster slots.
package redisstore

import (
	"context"
	"encoding/base64"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/internal/batch"
)

// Store is a session.Store in Redis.
type Store struct {
	client    redis.UniversalClient // nil with Sentinel
	cluster   *redis.ClusterClient  // client, if it is one
	watch     *watch                // only with Sentinel
	kind      string
	timeout   time.Duration
	pipelines batch.Group[*redis.Client, []redis.Cmder]

	prefix                      string
	expiryKey, queueKey, logKey string
}

// New returns a store. It does not wait for Redis.
func New(o Options) (*Store, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	s := &Store{
		kind:      o.kind(),
		timeout:   o.Timeout,
		prefix:    o.KeyPrefix,
		expiryKey: o.KeyPrefix + "session_expiry:{all}",
		queueKey:  o.KeyPrefix + "session_anonymous:{all}",
		logKey:    o.KeyPrefix + "session_log",
	}
	s.pipelines.Run, s.pipelines.Overtake = s.runPipeline, overtake
	return s, s.connect(&o)
}

var keyText = base64.RawURLEncoding.EncodeToString

func (s *Store) recordKey(id session.ID) string {
	tenant, user := id.Tenant(), id.User()
	return s.prefix + "session:" + keyText(tenant[:]) + ":{" + keyText(user[:]) + "}:" + keyText(id.Serial())
}

func (s *Store) indexKey(user session.UserTag) string {
	return s.prefix + "user_sessions:{" + keyText(user[:]) + "}"
}

func (s *Store) keys(id session.ID) []string {
	return []string{s.recordKey(id), s.indexKey(id.User())}
}

// member is an id less the user tag, which its index has in its name.
func member(id session.ID) string {
	tenant := id.Tenant()
	return string(tenant[:]) + string(id.Serial())
}

// parseID reads a member of a user's index, or with nil a whole id.
func parseID(member string, user *session.UserTag) session.ID {
	if n := len(session.TenantTag{}); user != nil && len(member) > n {
		member = member[:n] + string(user[:]) + member[n:]
	}
	var id session.ID
	copy(id[:], member)
	return id
}

func parseIDs(members []string) []session.ID {
	ids := make([]session.ID, len(members))
	for i, m := range members {
		ids[i] = parseID(m, nil)
	}
	return ids
}

func data(cmd redis.Cmder) []byte {
	if cmd.Err() != nil {
		return nil
	}
	value, _ := cmd.(*redis.StringCmd).Bytes()
	return value
}

// Load implements session.Store.
func (s *Store) Load(ctx context.Context, ids []session.ID) ([]session.Record, error) {
	cmds := make([]redis.Cmder, 0, 2*len(ids))
	var key string
	for _, id := range ids {
		key = s.recordKey(id)
		cmds = append(cmds,
			redis.NewStringCmd(ctx, "get", key),
			redis.NewFloatCmd(ctx, "zscore", s.indexKey(id.User()), member(id)))
	}
	var err error
	if len(ids) == 1 {
		err = s.do(ctx, key, cmds...)
	} else {
		err = s.doAll(ctx, cmds...)
	}
	if err != nil {
		return nil, err
	}
	records := make([]session.Record, len(ids))
	for i, id := range ids {
		records[i] = session.Record{ID: id, Data: data(cmds[2*i]), Seen: int64(cmds[2*i+1].(*redis.FloatCmd).Val())}
	}
	return records, nil
}

// Enrol implements session.Store. The record comes first: an id in the expiry
// set with no record is taken for one that has ended.
func (s *Store) Enrol(ctx context.Context, e session.Enrolment) (session.Roll, error) {
	var roll session.Roll
	var prefix []byte
	if tenant := e.ID.Tenant(); e.WantPeers {
		prefix = tenant[:]
	}
	keys := s.keys(e.ID)
	cmd := enrolScript.cmd(ctx, keys, member(e.ID), e.Seen, e.TTL.Milliseconds(), e.Data, prefix)
	if err := s.do(ctx, keys[0], cmd); err != nil {
		return roll, err
	}
	answer, err := cmd.StringSlice()
	if err != nil {
		return roll, err
	}
	if roll.Count, err = strconv.Atoi(answer[0]); err != nil || roll.Count == 0 {
		return roll, err
	}
	for i := 1; i+1 < len(answer); i += 2 {
		seen, err := strconv.ParseFloat(answer[i+1], 64)
		if err != nil {
			return roll, err
		}
		roll.Peers = append(roll.Peers, session.Record{ID: parseID(answer[i], new(e.ID.User())), Seen: int64(seen)})
	}

	cmd = scheduleScript.cmd(ctx, []string{s.expiryKey, s.queueKey},
		e.TTL.Milliseconds(), e.Expires, e.ID[:], e.Place, e.Data != nil, e.MaxQueue, session.MaxOverflow)
	if err := s.do(ctx, s.expiryKey, cmd); err != nil {
		return roll, err
	}
	overflow, err := cmd.StringSlice()
	roll.Overflow = parseIDs(overflow)
	return roll, err
}

// Update implements session.Store.
func (s *Store) Update(ctx context.Context, id session.ID, revision, data []byte) (bool, error) {
	key := s.recordKey(id)
	cmd := updateScript.cmd(ctx, []string{key}, revision, data)
	if err := s.do(ctx, key, cmd); err != nil {
		return false, err
	}
	return cmd.Bool()
}

// Touch implements session.Store.
func (s *Store) Touch(ctx context.Context, terms []session.Term) ([]session.ID, error) {
	cmds := make([]redis.Cmder, len(terms))
	for i, t := range terms {
		cmds[i] = touchScript.cmd(ctx, s.keys(t.ID), member(t.ID), t.Seen, t.TTL.Milliseconds())
	}
	if err := s.doAll(ctx, cmds...); err != nil {
		return nil, err
	}
	var gone []session.ID
	var ttl time.Duration
	schedule := []any{nil}
	for i, t := range terms {
		if cmds[i].(*redis.Cmd).Val() == int64(0) {
			gone = append(gone, t.ID)
		} else {
			ttl, schedule = max(ttl, t.TTL), append(schedule, t.Expires, t.ID[:])
		}
	}
	if len(gone) == len(terms) {
		return gone, nil
	}
	// This also refills an expiry set that was evicted.
	schedule[0] = ttl.Milliseconds()
	return gone, s.doAll(ctx, rescheduleScript.cmd(ctx, []string{s.expiryKey, s.queueKey}, schedule...))
}

// Remove implements session.Store. It works on a Redis that is full.
func (s *Store) Remove(ctx context.Context, ids []session.ID) ([][]byte, error) {
	cmds := make([]redis.Cmder, 0, 2*len(ids)+2)
	for _, id := range ids {
		cmds = append(cmds,
			redis.NewIntCmd(ctx, "zrem", s.indexKey(id.User()), member(id)),
			redis.NewStringCmd(ctx, "getdel", s.recordKey(id)))
	}
	if err := s.doAll(ctx, append(cmds, s.unschedule(ctx, ids...)...)...); err != nil {
		return nil, err
	}
	removed := make([][]byte, len(ids))
	for i := range ids {
		removed[i] = data(cmds[2*i+1])
	}
	return removed, nil
}

// maxMembers keeps a ZREM from a large set well under a millisecond.
const maxMembers = 100

func (s *Store) unschedule(ctx context.Context, ids ...session.ID) (cmds []redis.Cmder) {
	for part := range slices.Chunk(ids, maxMembers) {
		members := make([]any, len(part))
		for i := range part {
			members[i] = part[i][:]
		}
		cmds = append(cmds,
			redis.NewIntCmd(ctx, append([]any{"zrem", s.expiryKey}, members...)...),
			redis.NewIntCmd(ctx, append([]any{"zrem", s.queueKey}, members...)...))
	}
	return cmds
}

// Replace implements session.Store.
func (s *Store) Replace(ctx context.Context, id session.ID, note []byte, ttl time.Duration) ([]byte, error) {
	keys := s.keys(id)
	cmd := replaceScript.cmd(ctx, keys, member(id), note, ttl.Milliseconds())
	if err := s.do(ctx, keys[0], cmd); err != nil {
		return nil, err
	}
	old, replaced := cmd.Val().(string)
	if !replaced {
		return nil, nil
	}
	return []byte(old), s.do(ctx, s.expiryKey, s.unschedule(ctx, id)...)
}

// Due implements session.Store.
func (s *Store) Due(ctx context.Context, now, retry int64, n int) ([]session.ID, error) {
	// Mostly nothing is, and a look costs a third of a claim.
	look := redis.NewStringSliceCmd(ctx, "zrange", s.expiryKey, "-inf", now, "byscore", "limit", 0, 1)
	if err := s.doAll(ctx, look); err != nil || len(look.Val()) == 0 {
		return nil, err
	}
	claim := claimScript.cmd(ctx, []string{s.expiryKey}, now, retry, n, 2*(retry-now))
	if err := s.doAll(ctx, claim); err != nil {
		return nil, err
	}
	due, err := claim.StringSlice()
	return parseIDs(due), err
}

// Scan implements session.Store.
func (s *Store) Scan(ctx context.Context, set session.Set, cursor string, n int) ([]session.ID, string, error) {
	key := s.expiryKey
	if set.User != nil {
		key = s.indexKey(*set.User)
	} else if set.Anonymous {
		key = s.queueKey
	}
	from, err := strconv.ParseUint("0"+cursor, 10, 64)
	if err != nil {
		return nil, "", session.ErrBadCursor
	}
	cmd := redis.NewScanCmd(ctx, nil, "zscan", key, from, "count", max(n, 1))
	if err := s.doAll(ctx, cmd); err != nil {
		return nil, "", err
	}
	page, next := cmd.Val()
	ids := make([]session.ID, len(page)/2)
	for i := range ids {
		ids[i] = parseID(page[2*i], set.User)
	}
	if next == 0 {
		return ids, "", nil
	}
	return ids, strconv.FormatUint(next, 10), nil
}

// Count implements session.Store.
func (s *Store) Count(ctx context.Context) (int64, error) {
	cmd := redis.NewIntCmd(ctx, "zcard", s.expiryKey)
	err := s.doAll(ctx, cmd)
	return cmd.Val(), err
}

var _ session.Store = (*Store)(nil)
