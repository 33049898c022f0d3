// Command bench measures caddy-sessions from the outside: through a Caddyfile,
// HTTP and the admin API. Run it in this directory, on an otherwise idle Linux
// machine that has wrk and redis-server. Everything listens on loopback.
//
//	go run . [compare]   throughput against bare Caddy, scs and oauth2-proxy
//	go run . scale       memory, and the time of every call, in a full store
//	go run . soak        whether memory and goroutines stay flat
//
// Each takes -h, which gives its method and flags. Results go to standard
// output as Markdown, and progress to standard error.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// A command declares its flags and returns what to run once they are parsed.
type command struct {
	help  string
	setUp func(*flag.FlagSet) func(context.Context, *lab) error
}

var commands = map[string]command{
	"compare": {compareHelp, compareCommand},
	"scale":   {scaleHelp, scaleCommand},
	"soak":    {soakHelp, soakCommand},
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	name := "compare"
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	cmd, ok := commands[name]
	if !ok {
		return fmt.Errorf("unknown command %q: use compare, scale or soak", name)
	}
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: go run . [compare|scale|soak] [flags]\n\n%s\nFlags of %s:\n", cmd.help, name)
		flags.PrintDefaults()
	}
	binary := flags.String("caddy", "", "a Caddy `binary` that has the plugin (default: build one from ../xcaddy.txt)")
	measure := cmd.setUp(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: the command comes before its flags", flags.Arg(0))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := newLab(*binary)
	if err != nil {
		return err
	}
	err = measure(ctx, l)
	l.close(err != nil && ctx.Err() == nil)
	return err
}
