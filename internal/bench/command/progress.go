package command

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

const (
	barSteps = 1000
	barWidth = 20
	// barFrame is the width of all but the bar's caption.
	barFrame = barWidth + 24
)

// A progress is a bar on a terminal, and nothing anywhere else.
type progress struct {
	bar          *progressbar.ProgressBar
	captionWidth int
}

func newProgress(w io.Writer) progress {
	columns, _, ok := cli.Terminal(w)
	if !ok || columns < barFrame {
		return progress{}
	}
	return progress{
		captionWidth: columns - barFrame,
		bar: progressbar.NewOptions(barSteps,
			progressbar.OptionSetWriter(w), progressbar.OptionSetWidth(barWidth),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionUseANSICodes(true),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish()),
	}
}

func (p progress) show(part float64, caption string) {
	if p.bar != nil {
		runes := []rune(caption)
		p.bar.Describe(string(runes[:min(len(runes), p.captionWidth)]))
		_ = p.bar.Set(min(int(part*barSteps), barSteps-1)) // Only clear may finish it.
	}
}

func (p progress) clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
