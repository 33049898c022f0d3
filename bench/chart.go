package main

import (
	"errors"
	"fmt"
	"html"
	"os"

	"github.com/dustin/go-humanize"
)

// drawChart draws each contender's throughput as a share of bare Caddy's. An image cannot
// know the colour of its page, so it has no background and uses only middle tones.
func drawChart(file string, heats []heat) error {
	const (
		width, left, fullBar = 780, 230, 370
		rowHeight, barHeight = 26, 18
	)
	if len(heats) == 0 {
		return errors.New("nothing to draw: no scenario of -chart-scenarios was run")
	}
	longest := 1.0
	for _, h := range heats {
		if h.find(bare) == nil {
			return errors.New("the chart is relative to bare Caddy: add bare to -contenders")
		}
		for _, c := range h.field {
			longest = max(longest, c.against(h.find(bare)).high)
		}
	}
	x := func(ratio float64) float64 { return left + fullBar*ratio/longest }

	var body []byte
	y := 0
	for _, h := range heats {
		y += rowHeight
		body = fmt.Appendf(body, `<text y="%d" class="title">%s</text>`+"\n", y-6, html.EscapeString(h.title))
		y += 6
		for _, c := range h.field {
			ratio := c.against(h.find(bare))
			throughput, unit := h.throughput(c)
			middle := y + barHeight/2
			body = fmt.Appendf(body, `<g class="%s"><text x="%d" y="%d" text-anchor="end">%s</text>`+
				`<rect x="%d" y="%d" width="%.1f" height="%d" rx="3"/><path d="M%.1f %dH%.1f"/>`+
				`<text x="%.1f" y="%[3]d">%.2[13]f<tspan dx="10" class="rate">%[14]s %[15]s</tspan></text></g>`+"\n",
				c.name, left-10, middle+5, html.EscapeString(labels[c.name]),
				left, y, x(ratio.median)-left, barHeight, x(ratio.low), middle, x(ratio.high),
				x(ratio.high)+8, ratio.median, humanize.FormatFloat(whole, throughput.median), unit)
			y += rowHeight
		}
		y += 6
	}
	return os.WriteFile(file, fmt.Appendf(nil, chartFrame, width, y+24, body, y+14, len(heats[0].field[0].samples)), 0o644)
}

const chartFrame = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Throughput as a share of bare Caddy's</title>
<style>
text { font: 14px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #747d88 }
rect { fill: #747d88; opacity: .55 }
path { stroke: #747d88; stroke-width: 2 }
.title { font-size: 15px; font-weight: 600 }
.rate, .note { font-size: 12px; font-weight: 400 }
.bare rect { opacity: .25 }
.ours rect { fill: #1f8fd6; opacity: 1 }
.ours text { fill: #1a82c4; font-weight: 600 }
.ours path { stroke: #14608f }
</style>
%[3]s<text y="%[4]d" class="note">Throughput as a share of bare Caddy's; longer is better. Medians of %[5]d interleaved rounds; the lines span the quartiles.</text>
</svg>
`
