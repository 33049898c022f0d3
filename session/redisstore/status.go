package redisstore

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/caddysessions/caddy-sessions/session"
)

// Status implements session.Store.
func (s *Store) Status(ctx context.Context) (session.Status, error) {
	cmd := redis.NewInfoCmd(ctx, "info", "memory")
	if err := s.client.Process(ctx, cmd); err != nil {
		return session.Status{}, nil
	}
	limit, _ := strconv.ParseInt(cmd.Item("Memory", "maxmemory"), 10, 64)
	return session.Status{Servers: []session.Server{{MaxMemory: limit}}}, nil
}
