package insight

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/rs/zerolog"
)

// ToSlog returns a logger that passes each line to the function's [slog.Logger] of the moment.
func ToSlog(logger func() *slog.Logger) zerolog.Logger {
	w := slogWriter{logger}
	return zerolog.New(w).Level(zerolog.TraceLevel).Sample(w)
}

// slogLevel puts trace one step below slog's debug.
func slogLevel(level zerolog.Level) slog.Level {
	const step = slog.LevelWarn - slog.LevelInfo
	if level == zerolog.NoLevel {
		return slog.LevelInfo
	}
	return slog.Level(level-zerolog.InfoLevel) * step
}

// A slogWriter turns zerolog's lines of JSON into records, since its hooks cannot see a line's fields.
type slogWriter struct{ logger func() *slog.Logger }

// Sample implements [zerolog.Sampler].
func (w slogWriter) Sample(level zerolog.Level) bool {
	return w.logger().Enabled(context.Background(), slogLevel(level))
}

func (w slogWriter) Write(line []byte) (int, error) { return w.WriteLevel(zerolog.NoLevel, line) }

func (w slogWriter) WriteLevel(level zerolog.Level, line []byte) (int, error) {
	fields, err := parseFields(line)
	if err != nil {
		return 0, fmt.Errorf("msgr: pass a line to slog: %w", err)
	}
	record := slog.NewRecord(time.Now(), slogLevel(level), "", 0)
	for _, field := range fields {
		switch field.Key {
		case zerolog.MessageFieldName:
			record.Message = field.Value.String()
		case zerolog.LevelFieldName, zerolog.TimestampFieldName:
		default:
			record.AddAttrs(field)
		}
	}
	return len(line), w.logger().Handler().Handle(context.Background(), record)
}

// parseFields returns the members of a JSON object, in order.
func parseFields(object []byte) (fields []slog.Attr, err error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var value any
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		fields = append(fields, slog.Attr{Key: fmt.Sprint(key), Value: slogValue(value)})
	}
	return fields, nil
}

// slogValue makes an integer one of slog's. Any other number stays a json.Number, with all its digits.
func slogValue(value any) slog.Value {
	if number, ok := value.(json.Number); ok {
		if integer, err := number.Int64(); err == nil {
			return slog.Int64Value(integer)
		}
	}
	return slog.AnyValue(value)
}
