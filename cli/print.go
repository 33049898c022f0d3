package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/text/width"

	"github.com/caddysessions/caddy-sessions/session"
)

// print writes an answer as JSON if that was asked for, and else as plain does.
func (c *invocation) print(answer any, plain func(*printer)) error {
	p := printer{now: time.Now()}
	if !c.is("json") {
		plain(&p)
	} else if err := p.json(answer); err != nil {
		return err
	}
	_, err := p.out.WriteTo(c.OutOrStdout())
	return err
}

// A printer writes nothing that a terminal would act on.
type printer struct {
	out bytes.Buffer
	now time.Time
}

func (p *printer) when(t time.Time) string { return session.Relative(t, p.now) }

func (p *printer) line(text string) { p.out.WriteString(printable(text) + "\n") }

// paragraph indents and wraps text.
func (p *printer) paragraph(text string) {
	const indent, columns = " ", 80
	line := indent
	for word := range strings.FieldsSeq(text) {
		if line != indent && len(line)+1+len(word) > columns {
			p.line(line)
			line = indent
		}
		line += " " + word
	}
	p.line(line)
}

// table aligns cells by the columns that they take, where text/tabwriter would count runes.
func (p *printer) table(rows [][]string) {
	const gap = 2
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(printable(row[i]), "-")
			widths[i] = max(widths[i], columns(row[i]))
		}
	}
	for _, row := range rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			p.out.WriteString(cell + strings.Repeat(" ", widths[i]+gap-columns(cell)))
		}
		p.out.WriteString(row[last] + "\n")
	}
}

func columns(text string) (n int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

// json also escapes what encoding/json lets through: DEL, the 8-bit controls,
// and marks that reverse or hide text.
func (p *printer) json(answer any) error {
	data, err := json.MarshalIndent(answer, "", "  ")
	if err != nil {
		return err
	}
	for _, r := range string(data) + "\n" {
		if r == '\n' || unicode.IsGraphic(r) {
			p.out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&p.out, `\u%04x`, unit)
		}
	}
	return nil
}

// printable spells out control and formatting characters, as in \x1b.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
