package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddysessions/caddy-sessions/session"
)

// Append implements session.Store. It works on a Redis that is full.
func (s *Store) Append(ctx context.Context, entries [][]byte, trim string, ttl time.Duration) (string, error) {
	args := []any{ttl.Milliseconds(), trim}
	for _, e := range entries {
		args = append(args, e)
	}
	cmd := appendScript.cmd(ctx, []string{s.logKey}, args...)
	if err := s.do(ctx, s.logKey, cmd); err != nil {
		return "", err
	}
	return cmd.Text()
}

// Read implements session.Store. Renewing the TTL is a write, which a replica refuses.
func (s *Store) Read(ctx context.Context, from string, n int, ttl time.Duration) ([]session.Entry, error) {
	cmd := redis.NewXMessageSliceCmd(ctx, "xrange", s.logKey, cmp.Or(from, "-"), "+", "count", n)
	if err := s.do(ctx, s.logKey, redis.NewIntCmd(ctx, "pexpire", s.logKey, ttl.Milliseconds(), "gt"), cmd); err != nil {
		return nil, err
	}
	entries := make([]session.Entry, len(cmd.Val()))
	for i, message := range cmd.Val() {
		ms, _, _ := strings.Cut(message.ID, "-")
		at, err := strconv.ParseInt(ms, 10, 64)
		if err != nil {
			return nil, err
		}
		data, _ := message.Values["e"].(string) // the manager cannot open what is not ours
		entries[i] = session.Entry{Position: message.ID, At: at, Data: []byte(data)}
	}
	return entries, nil
}

// Time implements session.Store.
func (s *Store) Time(ctx context.Context) (int64, error) {
	cmd := timeScript.cmd(ctx, []string{s.logKey})
	if err := s.do(ctx, s.logKey, cmd); err != nil {
		return 0, err
	}
	parts, err := cmd.Int64Slice()
	if err != nil || len(parts) != 2 {
		return 0, fmt.Errorf("unexpected answer to TIME: %v", cmd.Val())
	}
	return parts[0]*1000 + parts[1]/1000, nil
}
