package toolcap

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Headers returns the Retry-After, RateLimit-Policy and RateLimit headers. It omits a header that has no
// value.
func (d Decision) Headers() http.Header {
	var policies, limits []string
	for _, rule := range d.Rules {
		if rule.Shadow {
			continue
		}
		name := quoteRuleName(rule.Name)
		policy := name + ";q=" + strconv.FormatInt(rule.Limit, 10)
		if rule.Window > 0 {
			policy += ";w=" + formatSeconds(rule.Window)
		}
		policies = append(policies, policy)
		if rule.Remaining != nil {
			resetSeconds := formatSeconds(cmp.Or(rule.RetryAfter, rule.ResetAfter))
			limits = append(limits, name+";r="+strconv.FormatInt(*rule.Remaining, 10)+";t="+resetSeconds)
		}
	}

	headers := http.Header{}
	if !d.Allowed && d.RetryAfter > 0 {
		headers.Set("Retry-After", formatSeconds(d.RetryAfter))
	}
	if policies != nil {
		// The keys are in the canonical form, which Set would compute on each call.
		headers["Ratelimit-Policy"] = []string{strings.Join(policies, ", ")}
	}
	if limits != nil {
		headers["Ratelimit"] = []string{strings.Join(limits, ", ")}
	}
	return headers
}

func formatSeconds(duration time.Duration) string {
	return strconv.FormatInt(int64((duration+time.Second-1)/time.Second), 10)
}

var percentOrUnprintablePattern = regexp.MustCompile(`[^ -$&-~]+`)

// quoteRuleName formats name as an HTTP structured field string. Such a string allows only printable ASCII,
// so other characters and "%" are percent-encoded.
func quoteRuleName(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' || r == '%' || r == '"' || r == '\\' }) {
		return `"` + name + `"`
	}
	return strconv.Quote(percentOrUnprintablePattern.ReplaceAllStringFunc(name, url.QueryEscape))
}
