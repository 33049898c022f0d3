package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const compareHelp = `compare puts each contender in front of the same 512-byte Go backend, logs its
users in, and loads it with wrk over 32 connections. The default run takes about
six minutes, after the builds.

Contenders take turns in short rounds, in rotating order, after one round of
warm-up. Ratios are taken within a round, so a machine that drifts changes them
little. Figures are medians, with the first and third quartiles in brackets. The
run fails unless every response is the app's page for a logged-in user.

CPU and resident memory cover a contender's proxies and its Redis. Redis commands
include those inside scripts, and are counted from the first round to the last,
rests included. That overstates work which is driven by time; for its figure under
constant load, use -contenders ours -rounds 1 -duration 2m.

Bare Caddy is our binary without the directive, and its Cookie header is padded to
the size of ours. No contender logs requests, and all have ample connection pools,
except that oauth2-proxy has no setting for its two idle upstream connections.

Scenarios:
  cached      2,000 sessions on Redis
  uncached    10,000 sessions with cache_size off
  changing    the app changes its cookie on every response; wrk follows Set-Cookie
  cookieless  requests with no cookie
  download    1 GB to one logged-in client
  jar         sessions that hold close to 16 KiB of cookies
  embedded    2,000 sessions on the embedded store
`

type scenario struct {
	name, title      string
	path             string
	sessions         int
	store, cacheSize string
	contenders       []string
}

const defaultCacheSize = "64MiB"

var scenarios = []scenario{
	{"cached", "Logged in, 2,000 sessions", "/page", 2000, "redis", defaultCacheSize, []string{bare, ours, scsFixed, scsSliding, forwardAuth, oauth2}},
	{"uncached", "Cache off, 10,000 sessions", "/page", 10_000, "redis", "off", []string{bare, ours, scsSliding}},
	{"changing", "A cookie that changes on every response", "/changing", 2000, "redis", defaultCacheSize, []string{bare, ours, scsSliding}},
	{"cookieless", "Requests with no cookie", "/public", 0, "redis", defaultCacheSize, []string{bare, ours}},
	{"download", "A 1 GB download", "/download", 1, "redis", defaultCacheSize, []string{bare, ours}},
	{"jar", "A 16 KiB jar, 2,000 sessions", "/jar", 2000, "redis", defaultCacheSize, []string{bare, ours, scsSliding}},
	{"embedded", "Embedded store, 2,000 sessions", "/page", 2000, "embedded", defaultCacheSize, []string{bare, ours}},
}

func (s scenario) isDownload() bool { return s.path == "/download" }

// A heat is one scenario and those who ran in it.
type heat struct {
	scenario
	field []*contender
}

func (h heat) find(name string) *contender {
	if i := slices.IndexFunc(h.field, func(c *contender) bool { return c.name == name }); i >= 0 {
		return h.field[i]
	}
	return nil
}

type comparison struct {
	scenarios, contenders, charted *choice
	rounds                         int
	duration                       time.Duration
	chart, profiles                string
}

func compareCommand(flags *flag.FlagSet) func(context.Context, *lab) error {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	contenders := slices.Sorted(maps.Keys(labels))
	c := &comparison{scenarios: &choice{names, names}, contenders: &choice{contenders, contenders}, charted: &choice{names, names[:3]}}
	flags.Var(c.scenarios, "scenarios", "`names` of the scenarios to run")
	flags.Var(c.contenders, "contenders", "`names` of the contenders to run, in the scenarios that have them")
	flags.IntVar(&c.rounds, "rounds", 14, "measured rounds for each scenario")
	flags.DurationVar(&c.duration, "duration", time.Second, "one contender's turn in a round, in whole seconds")
	flags.StringVar(&c.chart, "chart", "", "draw an SVG chart in this `file`")
	flags.Var(c.charted, "chart-scenarios", "`names` of the scenarios to draw")
	flags.StringVar(&c.profiles, "profile", "", "save our CPU profile of an extra ten-second round as `dir`/<scenario>.pprof")
	return c.run
}

// A choice is a flag that picks some known names, separated by commas.
type choice struct{ known, picked []string }

func (c *choice) String() string       { return strings.Join(c.picked, ",") }
func (c *choice) has(name string) bool { return slices.Contains(c.picked, name) }

func (c *choice) Set(value string) error {
	c.picked = strings.Split(value, ",")
	for _, name := range c.picked {
		if !slices.Contains(c.known, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(c.known, ", "))
		}
	}
	return nil
}

func (c *comparison) run(ctx context.Context, l *lab) error {
	if c.rounds < 1 || c.duration < time.Second || c.duration%time.Second != 0 {
		return errors.New("-rounds must be 1 or more, and -duration a whole number of seconds")
	}
	fmt.Printf("%s; %d rounds of %s.\n", machine(), c.rounds, c.duration)
	var charted []heat
	for _, s := range scenarios {
		if !c.scenarios.has(s.name) || !slices.ContainsFunc(s.contenders, c.contenders.has) {
			continue
		}
		h, err := c.runHeat(ctx, l, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		l.stopAll()
		h.print()
		if c.charted.has(s.name) {
			charted = append(charted, h)
		}
	}
	if c.chart == "" {
		return nil
	}
	return drawChart(c.chart, charted)
}

func (c *comparison) runHeat(ctx context.Context, l *lab, s scenario) (heat, error) {
	h := heat{scenario: s}
	for _, name := range s.contenders {
		if !c.contenders.has(name) {
			continue
		}
		log.Printf("%s: starting %s", s.name, name)
		entrant, err := l.startContender(ctx, name, s)
		if err == nil {
			err = entrant.logIn(ctx, s)
		}
		if err != nil {
			return h, fmt.Errorf("%s: %w", name, err)
		}
		h.field = append(h.field, entrant)
	}
	h.padBare()

	log.Printf("%s: measuring", s.name)
	err := h.each(0, func(e *contender) (err error) {
		if e.load, err = l.newLoad(e.browsers, s.path, s.path == "/changing"); err == nil {
			_, err = e.turn(ctx, s, time.Second)
		}
		return err
	})
	if err != nil {
		return h, err
	}
	if err := c.measure(ctx, h); err != nil {
		return h, err
	}
	if us := h.find(ours); us != nil && c.profiles != "" {
		return h, us.profile(ctx, s, c.profiles)
	}
	return h, nil
}

func (c *comparison) measure(ctx context.Context, h heat) error {
	// Called before and after the rounds, this leaves the difference in commands.
	readCounters := func(e *contender) error {
		total, err := e.redis.info(ctx, "Stats", "total_commands_processed")
		if err == nil {
			e.commands = total - e.commands
			_, e.resident, err = usage(e.processes)
		}
		return err
	}
	if err := h.each(0, readCounters); err != nil {
		return err
	}
	for round := range c.rounds {
		err := h.each(round, func(e *contender) error {
			s, err := e.turn(ctx, h.scenario, c.duration)
			e.samples = append(e.samples, s)
			return err
		})
		if err != nil {
			return err
		}
	}
	return h.each(0, readCounters)
}

// each goes once round the field, from the given place.
func (h heat) each(from int, do func(*contender) error) error {
	for i := range h.field {
		c := h.field[(from+i)%len(h.field)]
		if err := do(c); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

// padBare makes bare Caddy read as long a Cookie header as we do.
func (h heat) padBare() {
	base, us := h.find(bare), h.find(ours)
	if base == nil || us == nil {
		return
	}
	const pad = "; pad="
	for i := range base.browsers {
		if missing := len(us.browsers[i].cookies) - len(base.browsers[i].cookies) - len(pad); missing > 0 {
			base.browsers[i].cookies += pad + randomText(missing)
		}
	}
}

// logIn gives the contender a browser for each session, or one that has no cookie.
func (c *contender) logIn(ctx context.Context, s scenario) error {
	c.browsers = slices.Repeat([]browser{{address: c.address}}, max(s.sessions, 1))
	return inParallel(ctx, s.sessions, connections, func(i int) error {
		form := "username=" + userName(i) + "&password=" + password
		if s.path == "/jar" {
			form += "&ballast"
		}
		b := &c.browsers[i]
		if err := b.send(ctx, http.MethodPost, c.loginPath, form, http.StatusFound); err != nil {
			return err
		}
		if c.name != bare && strings.Contains(b.cookies, appCookie+"=") {
			return errors.New("the app's cookie reached the browser, so no session holds it")
		}
		return b.get(ctx, "/page")
	})
}

// turn is one contender's part of a round. For a download, it lasts as long as that takes.
func (c *contender) turn(ctx context.Context, s scenario, d time.Duration) (result sample, err error) {
	before, _, err := usage(c.processes)
	if err != nil {
		return result, err
	}
	if s.isDownload() {
		result.requests = 1
		result.elapsed, err = timed(func() error { return c.browsers[0].get(ctx, s.path) })
	} else {
		result, err = c.load.run(ctx, d)
	}
	if err != nil {
		return result, err
	}
	after, _, err := usage(c.processes)
	result.cpu = after - before
	return result, err
}

// profile has a round of its own, since profiling slows what it watches.
func (c *contender) profile(ctx context.Context, s scenario, dir string) error {
	const d = 10 * time.Second
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		for end := time.Now().Add(d); err == nil && time.Now().Before(end); {
			_, err = c.turn(ctx, s, d)
		}
		return err
	})
	group.Go(func() error {
		profile, err := c.node.call(ctx, http.MethodGet, fmt.Sprint("/debug/pprof/profile?seconds=", d.Seconds()))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, s.name+".pprof"), profile, 0o644)
	})
	return group.Wait()
}
