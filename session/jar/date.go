package jar

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

var months = []string{"jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"}

// parseDate reads a cookie date by RFC 6265bis, section 5.1.1: each token
// fills the first field that is still empty and that it fits.
func parseDate(s string) (int64, bool) {
	var clock []int
	day, month, year := -1, -1, -1
	for token := range strings.FieldsFuncSeq(s, isDateDelimiter) {
		n, digits := leadingNumber(token)
		m := slices.Index(months, lowerASCII(token[:min(3, len(token))]))
		switch hms := parseClock(token); {
		case clock == nil && hms != nil:
			clock = hms
		case day < 0 && 1 <= digits && digits <= 2:
			day = n
		case month < 0 && m >= 0:
			month = m + 1
		case year < 0 && 2 <= digits && digits <= 4:
			year = n
		}
	}
	switch {
	case 0 <= year && year < 70:
		year += 2000
	case 70 <= year && year < 100:
		year += 1900
	}
	if clock == nil || month < 0 || year < 1601 || clock[0] > 23 || clock[1] > 59 || clock[2] > 59 {
		return 0, false
	}
	t := time.Date(year, time.Month(month), day, clock[0], clock[1], clock[2], 0, time.UTC)
	return t.UnixMilli(), t.Day() == day
}

// parseClock returns the hour, minute and second that a token starts with, or nil.
func parseClock(token string) []int {
	fields := strings.SplitN(token, ":", 3)
	if len(fields) < 3 {
		return nil
	}
	clock := make([]int, 3)
	for i, field := range fields {
		n, digits := leadingNumber(field)
		if digits < 1 || digits > 2 || i < 2 && digits != len(field) {
			return nil
		}
		clock[i] = n
	}
	return clock
}

func leadingNumber(s string) (n, digits int) {
	digits = len(s) - len(strings.TrimLeft(s, "0123456789"))
	n, _ = strconv.Atoi(s[:digits]) // callers go by the count of digits
	return n, digits
}

func isDateDelimiter(r rune) bool {
	return r == '\t' || ' ' <= r && r <= '/' || ';' <= r && r <= '@' || '[' <= r && r <= '`' || '{' <= r && r <= '~'
}
