package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// shardCheck is how often a call that is waiting looks for a failover.
const shardCheck = 200 * time.Millisecond

var errFailedOver = errors.New("the shard has failed over")

// whileMaster returns a context that ends when the shard no longer has the key,
// so that no call waits out its timeout on a master that has been replaced.
func (s *Store) whileMaster(ctx context.Context, key string, shard *redis.Client) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	slow := time.AfterFunc(shardCheck, func() {
		for ; ctx.Err() == nil; time.Sleep(shardCheck) {
			if now, err := s.cluster.MasterForKey(ctx, key); err == nil && now != shard {
				cancel(errFailedOver)
			}
			s.cluster.ReloadState(ctx)
		}
	})
	return ctx, func() {
		slow.Stop()
		cancel(nil)
	}
}

// briefDiscovery is a hook that bounds the question for a cluster's layout.
// go-redis asks one server at a time, and may choose the one that hangs.
type briefDiscovery struct{ limit time.Duration }

func (h briefDiscovery) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "cluster" {
			return next(ctx, cmd)
		}
		ctx, cancel := context.WithTimeout(ctx, h.limit)
		defer cancel()
		return next(ctx, cmd)
	}
}

func (briefDiscovery) DialHook(next redis.DialHook) redis.DialHook { return next }

func (briefDiscovery) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
