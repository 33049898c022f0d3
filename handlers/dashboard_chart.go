package handlers

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddysessions/caddy-sessions/session"
)

// A chart is one figure's history, as SVG paths in a box of 100 by 100 whose
// bottom is zero.
type chart struct {
	Title        string
	Latest, Peak string
	// Limit is the value at the top of the box, if the figure has a limit.
	Limit      string
	Since      time.Time
	Line, Area string
}

// A series says how to draw one figure.
type series struct {
	title  string
	value  func(session.Sample) float64
	format func(float64) string
	limit  float64
}

func charts(h session.Health, history []session.Sample, now time.Time) []chart {
	if len(history) == 0 {
		return nil
	}
	size := func(v float64) string { return byteSize(int64(v)) }
	others := []series{{"File size", func(s session.Sample) float64 { return float64(s.FileSize) }, size, 0}}
	if h.File == nil {
		others = []series{
			{"Memory", func(s session.Sample) float64 { return float64(s.UsedMemory) }, size, float64(history[len(history)-1].MemoryLimit)},
			{"Evictions", func(s session.Sample) float64 { return s.EvictionsPerSec }, inUnit("/s"), 0},
			{"Commands", func(s session.Sample) float64 { return s.CommandsPerSec }, inUnit("/s"), 0},
			{"Redis CPU", func(s session.Sample) float64 { return s.CPUPercent }, inUnit("%"), 100},
		}
	}
	others = append(others, series{"Latency", func(s session.Sample) float64 { return s.LatencyMS }, inUnit(" ms"), 0})

	// The count is brought up to date, so that a revocation shows at once.
	counts := history
	if h.Status != session.Down {
		counts = append(slices.Clip(history), session.Sample{Time: now, Sessions: h.Sessions})
	}
	all := []chart{series{"Sessions", func(s session.Sample) float64 { return float64(s.Sessions) }, inUnit(""), 0}.draw(counts, now)}
	for _, s := range others {
		all = append(all, s.draw(history, now))
	}
	return all
}

func inUnit(unit string) func(float64) string {
	return func(v float64) string {
		if v >= 10 {
			return humanize.Comma(int64(math.Round(v))) + unit
		}
		return humanize.Ftoa(math.Round(v*100)/100) + unit
	}
}

func (s series) draw(samples []session.Sample, now time.Time) chart {
	var peak float64
	for _, sample := range samples {
		peak = max(peak, s.value(sample))
	}
	// A node that has just started spreads what it has over the whole width.
	span := max(now.Sub(samples[0].Time), time.Minute)
	c := chart{Title: s.title, Latest: s.format(s.value(samples[len(samples)-1])), Peak: s.format(peak), Since: now.Add(-span)}
	top := cmp.Or(s.limit, peak*1.1, 1)
	if s.limit > 0 {
		c.Limit = s.format(s.limit)
	}

	x := func(sample session.Sample) float64 { return 100 * sample.Time.Sub(c.Since).Seconds() / span.Seconds() }
	for _, run := range unbroken(samples) {
		var points strings.Builder
		for _, sample := range run {
			fmt.Fprintf(&points, " %.1f,%.1f", x(sample), 100-100*min(s.value(sample)/top, 1))
		}
		c.Line += "M" + points.String() + "h0" // which makes a dot of a lone sample
		c.Area += fmt.Sprintf("M%.1f,100%sV100z", x(run[0]), &points)
	}
	return c
}

// unbroken splits samples where some are missing, so that an outage shows as a gap.
func unbroken(samples []session.Sample) (runs [][]session.Sample) {
	var intervals []time.Duration
	for i, sample := range samples[1:] {
		intervals = append(intervals, sample.Time.Sub(samples[i].Time))
	}
	sorted, start := slices.Sorted(slices.Values(intervals)), 0
	for i, interval := range intervals {
		if interval > 2*sorted[len(sorted)/2] {
			runs, start = append(runs, samples[start:i+1]), i+1
		}
	}
	return append(runs, samples[start:])
}
