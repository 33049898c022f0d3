package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const soakHelp = `soak runs a fixed mix against one Caddy. Each second, 200 requests rotate over 500
standing sessions, one in ten of them changing its cookie; ten new users log in and
out; and ten log in and leave their sessions to expire, which takes a minute. Every
two seconds, a user with an open WebSocket is revoked. Any wrong answer fails the run.

Thirty times, it reloads Caddy between requests and prints the live heap and
goroutines. The first third is warm-up, so a run under five minutes may fail while
still filling up. From the second third to the last, the lowest heap may rise by 5%
and the lowest count of goroutines by 5: a leak raises that floor, a burst does not.
`

const soakSteps = 30

var errNotFlat = errors.New("memory or goroutines are not flat")

type soakRun struct {
	duration time.Duration
	store    string
	node     *node
	// Caddy drops idle connections when it reloads, which can fail a request
	// that has just been sent on one. So each activity holds this for reading.
	reloading sync.RWMutex
}

func soakCommand(flags *flag.FlagSet) func(context.Context, *lab) error {
	s := new(soakRun)
	flags.DurationVar(&s.duration, "duration", 10*time.Minute, "how long to run")
	flags.StringVar(&s.store, "store", "redis", "redis or embedded")
	return s.run
}

func (s *soakRun) run(ctx context.Context, l *lab) error {
	global, _, err := l.startStore(ctx, s.store, defaultCacheSize)
	if err != nil {
		return err
	}
	if s.node, err = l.startCaddy(ctx, oursProgram, global, l.appSite(sessionDirective("idle_timeout 1m"))); err != nil {
		return err
	}
	standing := slices.Repeat([]browser{{address: s.node.address}}, 500)
	err = inParallel(ctx, len(standing), connections, func(i int) error { return standing[i].logIn(ctx, userName(i)) })
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	watching, done := context.WithCancel(ctx)
	every := func(period time.Duration, what string, do func(i int) error) {
		group.Go(func() error {
			for i, ticks := 0, time.Tick(period); watching.Err() == nil; i++ {
				<-ticks
				s.reloading.RLock()
				err := do(i)
				s.reloading.RUnlock()
				if err != nil {
					return fmt.Errorf("%s: %w", what, err)
				}
			}
			return nil
		})
	}
	every(5*time.Millisecond, "request", func(i int) error {
		path := "/page"
		if (i+i/len(standing))%10 == 0 {
			path = "/changing"
		}
		return standing[i%len(standing)].get(ctx, path)
	})
	every(100*time.Millisecond, "logout", func(i int) error { return s.visit(ctx, "leaving-"+userName(i), s.logOut) })
	every(100*time.Millisecond, "login", func(i int) error { return s.visit(ctx, "idle-"+userName(i), nil) })
	every(2*time.Second, "revoke", func(i int) error { return s.visit(ctx, "revoked-"+userName(i), s.revoke) })
	group.Go(func() error {
		defer done()
		return s.watch(ctx)
	})
	return group.Wait()
}

// visit logs a new user in. If end is given, it must leave their cookies worthless.
func (s *soakRun) visit(ctx context.Context, user string, end func(context.Context, string, browser) error) error {
	b := browser{address: s.node.address}
	if err := b.logIn(ctx, user); err != nil {
		return err
	}
	if err := b.get(ctx, "/page"); err != nil || end == nil {
		return err
	}
	if err := end(ctx, user, b); err != nil {
		return err
	}
	return b.checkLoggedOut(ctx)
}

func (*soakRun) logOut(ctx context.Context, _ string, b browser) error {
	return b.send(ctx, http.MethodPost, "/logout", "", http.StatusOK)
}

func (s *soakRun) revoke(ctx context.Context, user string, b browser) error {
	socket, err := b.openSocket(ctx)
	if err != nil {
		return err
	}
	return errors.Join(s.node.revoke(ctx, "user="+user, 1), awaitClosed(socket))
}

func (s *soakRun) watch(ctx context.Context) error {
	fmt.Printf("%s.\n", machine())
	printHeading(fmt.Sprintf("Soak of %s, %s store", s.duration, s.store), "Time", "Live heap", "Goroutines")
	var heap, goroutines []float64
	start := time.Now()
	for step := range time.Duration(soakSteps) {
		if err := s.reload(ctx); err != nil {
			return err
		}
		if !pause(ctx, time.Until(start.Add(s.duration*(step+1)/soakSteps))) {
			return ctx.Err()
		}
		f, err := s.node.footprint(ctx)
		if err != nil {
			return err
		}
		heap, goroutines = append(heap, f.heap), append(goroutines, f.goroutines)
		printRow(time.Since(start).Round(time.Second).String(), mebibytes(f.heap), count(int(f.goroutines)))
	}
	heapBefore, heapAfter := floors(heap)
	before, after := floors(goroutines)
	fmt.Printf("\nFrom the second third to the last, the lowest heap went from %s to %s, and goroutines from %.0f to %.0f.\n",
		mebibytes(heapBefore), mebibytes(heapAfter), before, after)
	if heapAfter > heapBefore*1.05 || after > before+5 {
		return errNotFlat
	}
	return nil
}

func (s *soakRun) reload(ctx context.Context) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	client.CloseIdleConnections()
	err := s.node.reload(ctx)
	// The old server may accept, and then drop, a connection just after the call returns.
	pause(ctx, 200*time.Millisecond)
	return err
}

// floors returns the lowest values in the second and last thirds of a series.
func floors(series []float64) (second, last float64) {
	third := len(series) / 3
	return slices.Min(series[third : 2*third]), slices.Min(series[2*third:])
}
