package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A sentinel is asked when it has news or the master fails, with at least
	// askPause in between, and every askInterval in case news was lost.
	askPause    = 200 * time.Millisecond
	askInterval = 30 * time.Second
)

// A watch follows the master that the sentinels name. go-redis's failover
// client listens to just one of them, and stays with it when its host hangs.
type watch struct {
	name      string
	options   redis.Options // a master's, less the address
	sentinels []*sentinel
	master    atomic.Pointer[master]

	ctx  context.Context
	stop context.CancelFunc
	// settled ends once a sentinel has named a master, or each has failed to.
	settled context.Context
	settle  context.CancelFunc

	mu sync.Mutex // the sentinels' views, and changes of master
}

type sentinel struct {
	*redis.Client
	poke chan struct{}
	view view
	err  error
}

// A view is what one sentinel said.
type view struct {
	address     string
	epoch       int64 // rises with each failover
	failingOver bool
	at          time.Time
}

// A master has a client of its own, so that no connection outlives a failover.
type master struct {
	*redis.Client
	term   context.Context
	depose context.CancelFunc
}

func newWatch(o *Options, common *redis.UniversalOptions) *watch {
	w := &watch{name: o.MasterName, options: *common.Simple()}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.settled, w.settle = context.WithCancel(w.ctx)
	for _, address := range o.Addresses {
		opts := common.Simple()
		opts.Addr, opts.DB, opts.Username, opts.Password = address, 0, o.SentinelUsername, o.SentinelPassword
		w.sentinels = append(w.sentinels, &sentinel{Client: redis.NewClient(opts), poke: make(chan struct{}, 1)})
	}
	for _, s := range w.sentinels {
		go w.listen(s)
		go w.follow(s)
	}
	return w
}

func (w *watch) close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop()
	if m := w.master.Load(); m != nil {
		err = m.Close()
	}
	for _, s := range w.sentinels {
		err = errors.Join(err, s.Close())
	}
	return err
}

// pause waits for one to two times d, and reports false if the watch was closed.
func (w *watch) pause(d time.Duration) bool {
	select {
	case <-time.After(d + rand.N(d)):
	case <-w.ctx.Done():
	}
	return w.ctx.Err() == nil
}

func (s *sentinel) hurry() {
	select {
	case s.poke <- struct{}{}:
	default:
	}
}

func (w *watch) hurry() {
	for _, s := range w.sentinels {
		s.hurry()
	}
}

// listen has the sentinel asked after each message, which includes the one
// that confirms a new subscription.
func (w *watch) listen(s *sentinel) {
	// The sentinel that leads a failover sends +switch-master only once the other replicas have followed.
	news := s.Subscribe(w.ctx, "+promoted-slave", "+switch-master")
	defer func() { _ = news.Close() }()
	for {
		_, err := news.Receive(w.ctx)
		if s.hurry(); err != nil && !w.pause(time.Second) {
			return
		}
	}
}

func (w *watch) follow(s *sentinel) {
	for {
		v, err := w.ask(w.ctx, s)
		w.hear(s, v, err)
		if err != nil {
			s.hurry()
		}
		if !w.pause(askPause) {
			return
		}
		select {
		case <-s.poke:
		case <-time.After(askInterval):
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *watch) ask(ctx context.Context, s *sentinel) (view, error) {
	// In this order, so that a new epoch never comes with the old address.
	state := redis.NewMapStringStringCmd(ctx, "sentinel", "master", w.name)
	address := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", w.name)
	_, err := s.Pipelined(ctx, func(p redis.Pipeliner) error { return p.BatchProcess(ctx, state, address) })
	if err == nil && len(address.Val()) != 2 {
		err = errors.New("its answer is no address")
	}
	if err != nil {
		return view{}, fmt.Errorf("asking the sentinel %s for the master %q: %w", s.Options().Addr, w.name, err)
	}
	epoch, _ := strconv.ParseInt(state.Val()["config-epoch"], 10, 64) // without one, any other view wins
	return view{
		address:     net.JoinHostPort(address.Val()[0], address.Val()[1]),
		epoch:       epoch,
		failingOver: strings.Contains(state.Val()["flags"], "failover_in_progress"),
		at:          time.Now(),
	}, nil
}

// hear moves to the master of the latest epoch, unless the present one is as late.
func (w *watch) hear(from *sentinel, v view, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if from.err = err; err != nil || w.ctx.Err() != nil {
		if !slices.ContainsFunc(w.sentinels, func(s *sentinel) bool { return s.err == nil }) {
			w.settle()
		}
		return
	}
	from.view = v
	old := w.master.Load()
	for _, s := range w.sentinels {
		present := old != nil && s.view.address == old.Options().Addr
		// A silent sentinel loses its say, since a rebuilt set starts from epoch 0.
		if time.Since(s.view.at) < 2*askInterval && (s.view.epoch > v.epoch || s.view.epoch == v.epoch && present) {
			v = s.view
		}
	}
	if old != nil && old.Options().Addr == v.address {
		return
	}
	opts := w.options
	opts.Addr = v.address
	m := &master{Client: redis.NewClient(&opts)}
	m.term, m.depose = context.WithCancel(w.ctx)
	w.master.Store(m)
	if w.settle(); old != nil {
		old.depose()
		_ = old.Close() // the calls that this cuts short go to the new master
	}
}

// current returns the master, and waits if the sentinels have yet to name one.
func (w *watch) current(ctx context.Context) (*master, error) {
	if m := w.master.Load(); m != nil {
		return m, nil
	}
	select {
	case <-w.settled.Done():
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.master.Load(); m != nil {
		return m, nil
	}
	for _, s := range w.sentinels {
		if s.err != nil {
			return nil, s.err
		}
	}
	return nil, errors.New("no sentinel has answered")
}

// send sends the commands to the master, and again if it is replaced meanwhile.
func (w *watch) send(ctx context.Context, cmds []redis.Cmder) error {
	for {
		m, err := w.current(ctx)
		if err != nil {
			return err
		}
		try, cancel := context.WithCancel(ctx)
		release := context.AfterFunc(m.term, cancel) // a dial may be hanging
		err = send(try, m.Client, cmds)
		release()
		cancel()
		if err == nil && firstError(cmds) == nil {
			return nil
		}
		if w.master.Load() == m {
			w.hurry()
			return err
		}
		for _, cmd := range cmds {
			cmd.SetErr(nil)
		}
	}
}

// Steady implements session.Store. During a Sentinel failover the old master
// goes on taking writes, which are then lost.
func (s *Store) Steady(ctx context.Context) error {
	w := s.watch
	if w == nil {
		return nil
	}
	m, err := w.current(ctx)
	if err != nil {
		return err
	}
	// A sentinel that does not answer is not directing any node either.
	ctx, cancel := context.WithTimeout(ctx, s.timeout/4)
	defer cancel()
	var unsteady atomic.Bool
	var wg sync.WaitGroup
	for _, sentinel := range w.sentinels {
		wg.Go(func() {
			if v, err := w.ask(ctx, sentinel); err == nil && (v.failingOver || v.address != m.Options().Addr) {
				unsteady.Store(true)
			}
		})
	}
	if wg.Wait(); unsteady.Load() {
		w.hurry()
		return errors.New("a Sentinel failover is under way; try again in a few seconds")
	}
	return nil
}
