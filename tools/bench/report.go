package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
)

// figure names one number that a run gives.
type figure struct{ work, contender, name string }

// figures has each figure's value in every round.
type figures map[figure][]float64

func (f figures) add(work, contender string, got result) {
	for name, value := range got {
		f[figure{work, contender, name}] = append(f[figure{work, contender, name}], value)
	}
}

func (f figures) median(of figure) float64 {
	values := slices.Sorted(slices.Values(f[of]))
	if len(values) == 0 {
		return 0
	}
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// row compares one of Tarn's figures with another. A ratio above one is in Tarn's favour.
type row struct {
	label, against      string
	tarn, other         float64
	unit                string
	ratio, targetFactor float64
}

func (f figures) rows() (rows []row) {
	add := func(label string, ours, theirs figure, against string, target float64) {
		r := row{label: label, against: against, tarn: f.median(ours), other: f.median(theirs), unit: "/s", targetFactor: target}
		if r.ratio = r.tarn / r.other; strings.HasSuffix(ours.name, median) {
			r.ratio, r.unit = 1/r.ratio, " ms"
		}
		if r.tarn > 0 && r.other > 0 {
			rows = append(rows, r)
		}
	}
	beside := func(label, work, name, peer string, target float64) {
		add(label, figure{work, tarn, name}, figure{work, peer, name}, peer, target)
	}
	beside("4 KiB PUT", "4KiB", "put", minio, 10)
	beside("4 KiB PUT", "4KiB", "put", seaweed, 5)
	beside("4 KiB PUT", "4KiB", "put", ceiling, 0.6)
	beside("4 KiB GET", "4KiB", "get", minio, 4)
	beside("4 KiB DELETE", "4KiB", "delete", minio, 8)
	beside("Keys listed", "4KiB", "list", minio, 15)
	beside("Keys listed", "4KiB", "list", garage, 2)
	beside("4 KiB PUT, one connection, p50", "single", "put"+median, minio, 2)
	for _, size := range []struct{ label, work string }{{"64 KiB", "64KiB"}, {"1 MiB", "1MiB"}} {
		for _, op := range []string{"put", "get"} {
			fastest := slices.MaxFunc([]string{minio, seaweed, garage}, func(a, b string) int {
				return int(f.median(figure{size.work, a, op}) - f.median(figure{size.work, b, op}))
			})
			beside(size.label+" "+strings.ToUpper(op), size.work, op, fastest, 1.3)
		}
	}
	beside("16 MiB PUT", "16MiB", "put", minio, 1.1)
	beside("16 MiB GET", "16MiB", "get", minio, 1.2)
	beside("PUT to webhook", "webhook", "events", minio, 8)
	beside("PUT to webhook, one connection, p50", "delay", "events"+median, minio, 1)
	add("Backlog to Kafka", figure{"kafka", tarn, "drain"}, figure{"kafka", tarn, "put"}, "its own PUTs", 5)
	beside("PUT to a second site", "sites", "mirror", minio, 20)
	beside("PUT to a second site", "sites", "mirror", seaweed, 7)
	add("Three nodes, 4 KiB PUT", figure{"cluster", tarn, "put"}, figure{"4KiB", tarn, "put"}, "one node", 0.5)
	beside("Three nodes, 4 KiB PUT", "cluster", "put", garage, 10)
	return rows
}

func printTable(rows []row) {
	fmt.Println("| Work | Tarn | Beside | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
	for _, r := range rows {
		short := ""
		if r.ratio < r.targetFactor {
			short = " (short)"
		}
		fmt.Printf("| %s | %s%s | %s | %s%s | %s× | %g×%s |\n",
			r.label, round(r.tarn), r.unit, r.against, round(r.other), r.unit, round(r.ratio), r.targetFactor, short)
	}
}

// round keeps three significant digits.
func round(x float64) string {
	if x < 100 {
		return fmt.Sprintf("%.3g", x)
	}
	step := math.Pow(10, math.Floor(math.Log10(x))-2)
	return fmt.Sprintf("%.0f", math.Round(x/step)*step)
}

// drawChart draws the ratios to other stores as bars on a logarithmic scale.
func drawChart(rows []row) []byte {
	const width, labels, line, top, perDecade = 800, 370, 24, 44, 190
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains([]string{minio, seaweed, garage}, r.against) })
	x := func(ratio float64) float64 { return labels + perDecade*math.Log10(min(max(ratio, 0.5), 50)/0.5) }
	height := top + line*len(rows) + 30
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">How many times faster Tarn is, with every write synced</text>
`, width, height)
	for _, mark := range []float64{1, 2, 5, 10, 20, 50} {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%[1]f" y="%[4]d" text-anchor="middle" fill="#666">%[5]g×</text>`+"\n",
			x(mark), top-6, height-26, height-10, mark)
	}
	for i, r := range rows {
		y, from, to := top+line*i, min(x(1), x(r.ratio)), max(x(1), x(r.ratio))
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#666">vs %s</tspan></text>`, labels-8, y+13, r.label, r.against)
		fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="%.0f" height="17" fill="#1f7a8c"/><text x="%.0f" y="%d">%s×</text>`+"\n", from, y, to-from, to+5, y+13, round(r.ratio))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
