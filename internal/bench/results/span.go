package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A span is a JSON value that knows its place in a file, so that an error can name the line.
type span struct {
	file     []byte
	from, to int
}

func (s span) text() []byte { return s.file[s.from:s.to] }

// locate returns the places of values that were decoded from s, in order.
func (s span) locate(values []json.RawMessage) []span {
	var spans []span
	for _, value := range values {
		from := s.from + bytes.Index(s.text(), value)
		s.from = from + len(value)
		spans = append(spans, span{s.file, from, s.from})
	}
	return spans
}

func (s span) decode(into any) error {
	err := json.Unmarshal(s.text(), into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		s.from += max(int(syntax.Offset)-1, 0)
		err = fmt.Errorf("not JSON: %w", err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		s.from += max(int(wrong.Offset)-1, 0)
		err = fmt.Errorf("%q cannot be this %s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], wrong.Value)
	}
	if date, ok := errors.AsType[*time.ParseError](err); ok {
		s.from += max(bytes.Index(s.text(), []byte(date.Value)), 0)
		err = fmt.Errorf("%q is not a time such as 2026-12-31T23:59:00Z", date.Value)
	}
	return s.blame(err)
}

// blame adds the line on which s begins to err, unless that is nil.
func (s span) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", 1+bytes.Count(s.file[:s.from], []byte("\n")), err)
}
