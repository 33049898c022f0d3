package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// overtake is how long a slow pipeline may hold up the next.
const overtake = 5 * time.Millisecond

// do sends commands for one key, in a pipeline with those of other requests.
// Each cluster shard has its own queue, so that one that is down delays no other.
func (s *Store) do(ctx context.Context, key string, cmds ...redis.Cmder) error {
	var shard *redis.Client
	if s.cluster != nil {
		var err error
		if shard, err = s.cluster.MasterForKey(ctx, key); err != nil {
			return err
		}
		var done func()
		ctx, done = s.whileMaster(ctx, key, shard)
		defer done()
	}
	if err := s.pipelines.Do(ctx, shard, cmds); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return firstError(cmds)
}

func (s *Store) runPipeline(_ *redis.Client, jobs [][]redis.Cmder) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	return s.pipeline(ctx, slices.Concat(jobs...))
}

// doAll sends commands for any keys, in a pipeline of their own.
func (s *Store) doAll(ctx context.Context, cmds ...redis.Cmder) error {
	if err := s.pipeline(ctx, cmds); err != nil {
		return err
	}
	return firstError(cmds)
}

// pipeline returns only the errors that no command carries.
func (s *Store) pipeline(ctx context.Context, cmds []redis.Cmder) error {
	if err := s.send(ctx, cmds); err != nil {
		return err
	}
	// A server that has not seen a script, or has lost it, needs its text.
	var again []redis.Cmder
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			args := cmd.Args()
			args[0], args[1] = "eval", scripts[args[1].(string)]
			cmd.SetErr(nil)
			again = append(again, cmd)
		}
	}
	if again == nil {
		return nil
	}
	return s.send(ctx, again)
}

func (s *Store) send(ctx context.Context, cmds []redis.Cmder) error {
	if s.watch != nil {
		return s.watch.send(ctx, cmds)
	}
	err := send(ctx, s.client, cmds)
	if s.cluster != nil && firstError(cmds) != nil {
		// With short deadlines, go-redis would stay on a dead master for a minute.
		s.cluster.ReloadState(ctx)
	}
	return err
}

func send(ctx context.Context, client redis.UniversalClient, cmds []redis.Cmder) error {
	pipe := client.Pipeline()
	if err := pipe.BatchProcess(ctx, cmds...); err != nil {
		return err
	}
	_, err := pipe.Exec(ctx)
	if firstError(cmds) != nil || errors.Is(err, redis.Nil) {
		return nil
	}
	return err // a refused login leaves the commands looking like empty answers
}

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}
