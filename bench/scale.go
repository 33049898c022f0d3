package main

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"slices"
	"time"

	"golang.org/x/crypto/bcrypt"
)

const scaleHelp = `scale fills a store through real logins: one session for each user, with a 52-byte
cookie and Chrome's User-Agent. It reports what the sessions cost in Redis and in
Caddy's heap, then times every call that users and operators make, and checks each
answer. A million sessions take several minutes to log in and visit.

  go run . scale -sessions 1000000
  go run . scale -sessions 100000 -store embedded
`

type scaleRun struct {
	sessions, sockets, repeats int
	store, cacheSize           string

	node                          *node
	redis                         *redisServer
	main, other, paged, dashboard site // main is the tenant that is filled
	browsers                      []browser
}

func scaleCommand(flags *flag.FlagSet) func(context.Context, *lab) error {
	s := new(scaleRun)
	flags.IntVar(&s.sessions, "sessions", 1000, "sessions to store")
	flags.StringVar(&s.store, "store", "redis", "redis or embedded")
	flags.StringVar(&s.cacheSize, "cache-size", defaultCacheSize, "the value of cache_size")
	flags.IntVar(&s.sockets, "sockets", 2000, "WebSockets to open; each takes two file descriptors in Caddy and two here")
	flags.IntVar(&s.repeats, "repeats", 21, "times to make each quick call")
	return s.run
}

// slowRepeats is how often to revoke, reload and restart.
const slowRepeats = 3

func (s *scaleRun) run(ctx context.Context, l *lab) error {
	if s.sessions < 100 || s.sockets < 1 || s.repeats < 1 {
		return errors.New("-sessions must be 100 or more, and -sockets and -repeats 1 or more")
	}
	if err := s.start(ctx, l); err != nil {
		return err
	}
	fmt.Printf("%s.\n", machine())
	printHeading(fmt.Sprintf("%s sessions, %s store", count(s.sessions), s.store), "Measure", "Result")
	for _, step := range []func(context.Context) error{s.fill, s.timeCalls, s.timeSockets, s.timeRestarts, s.revokeTenant} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *scaleRun) start(ctx context.Context, l *lab) error {
	// The cheapest hash, so that the dashboard's first time is not that of bcrypt.
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		return err
	}
	s.main = l.appSite(sessionDirective("tenant app.example.com"))
	s.other = l.appSite(sessionDirective("tenant other.example.com"))
	s.paged = l.appSite("session {\nuser page /me json name\ntenant paged.example.com\n}")
	s.dashboard = site{l.freeAddress(), fmt.Sprintf("basic_auth {\nops %s\n}\nsession_dashboard", base64.StdEncoding.EncodeToString(hash))}
	var global string
	if global, s.redis, err = l.startStore(ctx, s.store, s.cacheSize); err != nil {
		return err
	}
	s.node, err = l.startCaddy(ctx, oursProgram, global, s.other, s.paged, s.dashboard, s.main)
	return err
}

func (s *scaleRun) fill(ctx context.Context) error {
	workers := 64
	if s.redis == nil {
		workers = 512 // the embedded store commits concurrent writes together
	}
	// One session first, so that what any use costs is not charged to the rest.
	if err := (&browser{address: s.other.address}).logIn(ctx, "first"); err != nil {
		return err
	}
	redisBefore, err := s.redis.info(ctx, "Memory", "used_memory")
	if err != nil {
		return err
	}
	before, err := s.node.footprint(ctx)
	if err != nil {
		return err
	}

	s.browsers = slices.Repeat([]browser{{address: s.main.address}}, s.sessions)
	err = s.everyone(ctx, "Logins", workers, func(i int) error { return s.browsers[i].logIn(ctx, userName(i)) })
	if err != nil {
		return err
	}
	err = s.everyone(ctx, "Visits, one for each session", workers, func(i int) error { return s.browsers[i].get(ctx, "/page") })
	if err != nil {
		return err
	}

	// Idle connections hold megabytes of buffers, which are not the cache's.
	client.CloseIdleConnections()
	s.node.lab.appServer.CloseClientConnections()
	pause(ctx, 200*time.Millisecond)
	after, err := s.node.footprint(ctx)
	if err != nil {
		return err
	}
	printRow("Caddy's live heap, empty", mebibytes(before.heap))
	printRow("Its growth after those visits, with `cache_size "+s.cacheSize+"`", mebibytes(after.heap-before.heap))
	if s.redis == nil {
		return nil
	}
	redisAfter, err := s.redis.info(ctx, "Memory", "used_memory")
	if err == nil {
		printRow("Redis memory per session", fmt.Sprintf("%.0f bytes", (redisAfter-redisBefore)/float64(s.sessions)))
	}
	return err
}

// everyone reports the rate at which something is done for all sessions.
func (s *scaleRun) everyone(ctx context.Context, what string, workers int, do func(i int) error) error {
	elapsed, err := timed(func() error {
		return inParallel(ctx, s.sessions, workers, func(i int) error {
			if i > 0 && i%100_000 == 0 {
				log.Printf("%s: %s", what, count(i))
			}
			return do(i)
		})
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	printRow(fmt.Sprintf("%s, %d at a time", what, workers), count(int(float64(s.sessions)/elapsed.Seconds()))+"/s")
	return nil
}

// repeat reports the median and worst time of n calls, made one after another.
func repeat(what string, n int, do func(i int) error) error {
	times := make([]time.Duration, n)
	for i := range times {
		var err error
		if times[i], err = timed(func() error { return do(i) }); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	printTimes(what, times)
	return nil
}

func printTimes(what string, times []time.Duration) {
	slices.Sort(times)
	printRow(what, fmt.Sprintf("%s (worst of %s: %s)", milliseconds(times[len(times)/2]), count(len(times)), milliseconds(times[len(times)-1])))
}

func (s *scaleRun) timeCalls(ctx context.Context) error {
	logIn := func(at site, prefix string) func(int) error {
		return func(i int) error { return (&browser{address: at.address}).logIn(ctx, prefix+userName(i)) }
	}
	list := func(filter string, want int) error {
		var answer struct{ Sessions []struct{} }
		err := s.node.callJSON(ctx, http.MethodGet, "/sessions?"+filter, &answer)
		if err == nil && len(answer.Sessions) != want {
			err = fmt.Errorf("%s lists %d sessions, want %d", filter, len(answer.Sessions), want)
		}
		return err
	}
	operator := browser{address: "ops:" + password + "@" + s.dashboard.address}

	for _, call := range []struct {
		what string
		n    int
		do   func(i int) error
	}{
		{"Login", s.repeats, logIn(s.other, "header-")},
		{"Login with `user page`", s.repeats, logIn(s.paged, "page-")},
		// These are the users that `user page` named, which shows that it did.
		{"List one user", s.repeats, func(i int) error { return list("user=page-"+userName(i), 1) }},
		{"List the first 100", s.repeats, func(int) error { return list("limit=100", 100) }},
		{"Health", s.repeats, func(int) error {
			_, err := s.node.call(ctx, http.MethodGet, "/sessions/health")
			return err
		}},
		{"Dashboard", s.repeats, func(int) error { return operator.get(ctx, "/") }},
		{"Revoke one user", slowRepeats, func(int) error { return s.revokeLast(ctx) }},
	} {
		if err := repeat(call.what, call.n, call.do); err != nil {
			return err
		}
	}
	return nil
}

// revokeLast revokes the last user of the main tenant, and forgets their browser.
func (s *scaleRun) revokeLast(ctx context.Context) error {
	last := len(s.browsers) - 1
	s.browsers = s.browsers[:last]
	return s.node.revoke(ctx, "user="+userName(last), 1)
}

func (s *scaleRun) timeSockets(ctx context.Context) error {
	owner := s.browsers[len(s.browsers)-1]
	sockets := make([]<-chan struct{}, s.sockets)
	opening, err := timed(func() error {
		return inParallel(ctx, s.sockets, connections, func(i int) (err error) {
			sockets[i], err = owner.openSocket(ctx)
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("opening WebSockets: %w", err)
	}
	printRow("Open "+count(s.sockets)+" WebSockets", milliseconds(opening))
	for _, closed := range sockets {
		select {
		case <-closed:
			return errors.New("a WebSocket closed before its session was revoked")
		default:
		}
	}

	revoked := make(chan error)
	go func() { revoked <- s.revokeLast(ctx) }()
	closing, err := timed(func() error { return awaitClosed(sockets...) })
	if err := errors.Join(err, <-revoked); err != nil {
		return err
	}
	printRow("Close them, from the start of a revoke", milliseconds(closing))
	return nil
}

func (s *scaleRun) timeRestarts(ctx context.Context) error {
	if err := repeat("Reload", slowRepeats, func(int) error { return s.node.reload(ctx) }); err != nil {
		return err
	}
	times := make([]time.Duration, slowRepeats)
	for i := range times {
		client.CloseIdleConnections()
		s.node.stop()
		start := time.Now()
		if err := s.node.start(ctx); err != nil {
			return err
		}
		if err := s.browsers[i].get(ctx, "/page"); err != nil {
			return fmt.Errorf("after a restart: %w", err)
		}
		times[i] = time.Since(start)
	}
	printTimes("Start-up, to the first logged-in page", times)
	return nil
}

// revokeTenant ends the main tenant's sessions while a user of another keeps browsing.
func (s *scaleRun) revokeTenant(ctx context.Context) error {
	neighbour := browser{address: s.other.address}
	if err := neighbour.logIn(ctx, "neighbour"); err != nil {
		return err
	}
	if s.redis != nil {
		err := s.redis.Do(ctx, "config", "set", "slowlog-log-slower-than", 500, "slowlog-max-len", 1_000_000).Err()
		if err := errors.Join(err, s.redis.SlowLogReset(ctx).Err()); err != nil {
			return err
		}
	}

	var elapsed time.Duration
	var err error
	revoking, done := context.WithCancel(ctx)
	go func() {
		defer done()
		elapsed, err = timed(func() error { return s.node.revoke(ctx, "tenant=app.example.com", len(s.browsers)) })
	}()
	var times []time.Duration
	failures := 0
	for len(times) == 0 || pause(revoking, 5*time.Millisecond) {
		// A cached page would not notice a busy store, so every other request writes to it.
		took, err := timed(func() error { return neighbour.get(ctx, []string{"/page", "/changing"}[len(times)%2]) })
		times = append(times, took)
		if err != nil {
			failures++
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return err
	}
	printRow("Revoke the whole tenant", milliseconds(elapsed))
	printTimes("Another tenant's requests meanwhile", times)
	printRow("Failures among them", count(failures))
	if err := s.printSlowest(ctx); err != nil {
		return err
	}
	return inParallel(ctx, 100, 1, func(i int) error { return s.browsers[i*len(s.browsers)/100].checkLoggedOut(ctx) })
}

func (s *scaleRun) printSlowest(ctx context.Context) error {
	if s.redis == nil {
		return nil
	}
	entries, err := s.redis.SlowLogGet(ctx, -1).Result()
	if err != nil {
		return err
	}
	slowest, text := time.Duration(0), "under 0.5 ms"
	for _, e := range entries {
		if e.Duration > slowest {
			slowest, text = e.Duration, fmt.Sprintf("%s (%s)", milliseconds(e.Duration), e.Args[0])
		}
	}
	printRow("Redis's slowest command meanwhile", text)
	return nil
}

// pause waits for d, and reports false if the context ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
