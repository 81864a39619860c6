package report

import (
	"bytes"
	"cmp"
	"image/color"
	"math"
	"regexp"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

const (
	chartWidth, chartHeight = 540, 290
	legendWidth             = 135
)

// A look is how a contender is drawn in every chart. The colours are Okabe and
// Ito's, which the colour-blind can tell apart.
type look struct {
	rgb   uint32
	glyph draw.GlyphDrawer
}

var looks = map[results.Contender]look{
	results.TCP:     {0x0072b2, draw.CircleGlyph{}},
	results.RDMA:    {0xd55e00, draw.CircleGlyph{}},
	results.NetConn: {0x222222, draw.BoxGlyph{}},
	results.Mux:     {0x222222, draw.BoxGlyph{}},
	results.Gnet:    {0x009e73, draw.PyramidGlyph{}},
	results.Netpoll: {0xcc79a7, draw.SquareGlyph{}},
	results.GRPC:    {0xe69f00, draw.TriangleGlyph{}},
	results.DRPC:    {0x56b4e9, draw.RingGlyph{}},
	results.UCX:     {0x888888, draw.CrossGlyph{}},
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

var fontFamily = regexp.MustCompile(`font-family:[^;]*`)

// svg draws the chart, with its legend beside it.
func (c chart) svg() ([]byte, error) {
	p, legend := plot.New(), plot.NewLegend()
	p.Title.Text, p.Title.TextStyle.Font, p.Title.Padding = c.title, sans(13), 8
	legend.TextStyle.Font, legend.Top, legend.Left, legend.Padding, legend.ThumbnailWidth = sans(9), true, true, 4, 22
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 205}, color.Gray{Y: 205}
	p.Add(grid)
	for _, s := range c.series {
		line, points, err := s.plotters()
		if err != nil {
			return nil, err
		}
		switch {
		case c.dots:
			p.Add(points)
			legend.Add(plain(s.name), points)
		case c.x.linear:
			p.Add(line)
			legend.Add(plain(s.name), line)
		default:
			p.Add(line, points)
			legend.Add(plain(s.name), line, points)
		}
	}
	c.x.apply(&p.X)
	c.y.apply(&p.Y)

	canvas := vgsvg.New(chartWidth, chartHeight)
	area := draw.New(canvas)
	area.SetColor(color.White)
	area.Fill(area.Path())
	p.Draw(draw.Crop(area, 6, -legendWidth-10, 6, -6))
	legend.Draw(draw.Crop(area, chartWidth-legendWidth, 0, 0, -30))
	var b bytes.Buffer
	if _, err := canvas.WriteTo(&b); err != nil {
		return nil, err
	}
	// Arial and Helvetica have the widths of the font that the text was set in.
	return fontFamily.ReplaceAll(b.Bytes(), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif")), nil
}

func (s series) plotters() (*plotter.Line, *plotter.Scatter, error) {
	slices.SortStableFunc(s.points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
	line, points, err := plotter.NewLinePoints(s.points)
	if err != nil {
		return nil, nil, err
	}
	style, known := looks[s.contender]
	if !known {
		style = look{0x888888, draw.PlusGlyph{}}
	}
	ink := color.RGBA{R: uint8(style.rgb >> 16), G: uint8(style.rgb >> 8), B: uint8(style.rgb), A: 255}
	line.Color, line.Width = ink, 1
	points.Color, points.Shape, points.Radius = ink, style.glyph, 2.6
	if s.contender == results.TCP || s.contender == results.RDMA {
		line.Width = 2
	}
	if s.dashed {
		line.Dashes = []vg.Length{4, 3}
	}
	return line, points, nil
}

// apply sets up an axis that already spans the data.
func (a axis) apply(to *plot.Axis) {
	to.Label.Text, to.Label.TextStyle.Font, to.Label.Padding, to.Tick.Label.Font = a.title, sans(10), 4, sans(9)
	to.Padding = 0
	if a.linear {
		to.Min, to.Max = 0, to.Max*1.05
	} else {
		to.Scale, to.Min, to.Max = plot.LogScale{}, to.Min/1.5, to.Max*1.5
	}
	if to.Tick.Marker = a.marks; a.marks == nil {
		to.Tick.Marker = plot.TickerFunc(a.roundMarks)
	}
}

var trailingZeros = regexp.MustCompile(`\.0+\b`)

// roundMarks labels a handful of round numbers.
func (a axis) roundMarks(low, high float64) (ticks []plot.Tick) {
	mark := func(at float64) {
		if at >= low && at <= high {
			ticks = append(ticks, plot.Tick{Value: at, Label: trailingZeros.ReplaceAllString(a.format(at), "") + " "})
		}
	}
	if a.linear {
		step := math.Pow(10, math.Floor(math.Log10(high/2)))
		if high/step > 10 {
			step *= 2
		}
		for i := range 11 {
			mark(float64(i) * step)
		}
		return ticks
	}
	steps := []float64{1}
	if span := high / low; span < 200 {
		steps = []float64{1, 2, 5}
	} else if span < 5000 {
		steps = []float64{1, 3}
	}
	for power := math.Floor(math.Log10(low)); power < math.Log10(high); power++ {
		for _, step := range steps {
			mark(step * math.Pow(10, power))
		}
	}
	return ticks
}
