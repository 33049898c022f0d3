package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

// A spread is a median and the quartiles on either side of it.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	quantile := func(q float64) float64 {
		at := q * float64(len(sorted)-1)
		i := int(at)
		return sorted[i] + (at-float64(i))*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
	}
	return spread{quantile(0.25), quantile(0.5), quantile(0.75)}
}

// format takes a pattern of humanize.FormatFloat.
func (s spread) format(pattern string) string {
	f := func(v float64) string { return humanize.FormatFloat(pattern, v) }
	return fmt.Sprintf("%s (%s–%s)", f(s.median), f(s.low), f(s.high))
}

const whole, hundredths = "#,###.", "#,###.##"

func (s sample) rate() float64 { return float64(s.requests) / s.elapsed.Seconds() }

// over is the spread of one figure over a contender's rounds.
func (c *contender) over(figure func(round int, s sample) float64) spread {
	values := make([]float64, len(c.samples))
	for round, s := range c.samples {
		values[round] = figure(round, s)
	}
	return spreadOf(values)
}

// against divides throughputs round by round.
func (c *contender) against(other *contender) spread {
	return c.over(func(round int, s sample) float64 { return s.rate() / other.samples[round].rate() })
}

func (h heat) throughput(c *contender) (value spread, unit string) {
	scale, unit := 1.0, "requests/s"
	if h.isDownload() {
		scale, unit = downloadSize/1e6, "MB/s"
	}
	return c.over(func(_ int, s sample) float64 { return s.rate() * scale }), unit
}

func (h heat) print() {
	const none = "–"
	ratio := func(a, b *contender) string {
		if a == nil || b == nil || a == b {
			return none
		}
		return a.against(b).format("#.###")
	}
	_, unit := h.throughput(h.field[0])
	printHeading(h.title, "In front of the app", "Throughput, "+unit, "÷ bare Caddy", "caddy-sessions ÷ this",
		"p99, ms", "CPU per request, µs", "Redis commands per request", "Memory")
	for _, c := range h.field {
		p99, commands := none, none
		if !h.isDownload() {
			p99 = c.over(func(_ int, s sample) float64 { return s.p99.Seconds() * 1e3 }).format("#,###.#")
		}
		if c.redis != nil {
			requests := 0
			for _, s := range c.samples {
				requests += s.requests
			}
			commands = fmt.Sprintf("%.4f", c.commands/float64(requests))
		}
		throughput, _ := h.throughput(c)
		cpu := c.over(func(_ int, s sample) float64 { return s.cpu * 1e6 / float64(s.requests) })
		printRow(labels[c.name], throughput.format(whole), ratio(c, h.find(bare)), ratio(h.find(ours), c),
			p99, cpu.format(whole), commands, mebibytes(c.resident))
	}
}

func printHeading(title string, columns ...string) {
	fmt.Printf("\n### %s\n\n", title)
	printRow(columns...)
	fmt.Printf("|---|%s\n", strings.Repeat("--:|", len(columns)-1))
}

func printRow(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func mebibytes(bytes float64) string { return fmt.Sprintf("%.1f MiB", bytes/(1<<20)) }

func milliseconds(d time.Duration) string {
	return humanize.FormatFloat(hundredths, d.Seconds()*1e3) + " ms"
}

func count(n int) string { return humanize.Comma(int64(n)) }

func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}

// machine says where the figures were taken.
func machine() string {
	model := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			model = cpus[0].ModelName
		}
	}
	return fmt.Sprintf("%d cores of %s, %s", runtime.NumCPU(), model, runtime.Version())
}
