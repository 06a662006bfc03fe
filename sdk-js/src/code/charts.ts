/** The data behind a matplotlib figure. As in E2B, the fields keep Python's spelling. */

export enum ChartType {
  LINE = 'line',
  SCATTER = 'scatter',
  BAR = 'bar',
  PIE = 'pie',
  BOX_AND_WHISKER = 'box_and_whisker',
  SUPERCHART = 'superchart',
  UNKNOWN = 'unknown',
}

export enum ScaleType {
  LINEAR = 'linear',
  DATETIME = 'datetime',
  CATEGORICAL = 'categorical',
  LOG = 'log',
  SYMLOG = 'symlog',
  LOGIT = 'logit',
  FUNCTION = 'function',
  FUNCTIONLOG = 'functionlog',
  ASINH = 'asinh',
}

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as programs written for E2B expect
export interface Chart<Type = ChartType, Element = any> {
  type: Type
  title: string
  elements: Element[]
}

export interface Chart2D<Type, Element> extends Chart<Type, Element> {
  x_label?: string
  y_label?: string
  x_unit?: string
  y_unit?: string
}

export interface PointData {
  label: string
  points: [x: number | string, y: number | string][]
}

export interface PointChart<Type> extends Chart2D<Type, PointData> {
  x_ticks: (number | string)[]
  x_tick_labels: string[]
  x_scale: ScaleType
  y_ticks: (number | string)[]
  y_tick_labels: string[]
  y_scale: ScaleType
}

export interface BarData {
  label: string
  group: string
  /** A number. E2B declares it as a string, so both are let through. */
  value: any // eslint-disable-line @typescript-eslint/no-explicit-any
}

export interface PieData {
  label: string
  angle: number
  radius: number
}

export interface BoxAndWhiskerData {
  label: string
  min: number
  first_quartile: number
  median: number
  third_quartile: number
  max: number
  outliers: number[]
}

export type LineChart = PointChart<ChartType.LINE>
export type ScatterChart = PointChart<ChartType.SCATTER>
export type BarChart = Chart2D<ChartType.BAR, BarData>
export type PieChart = Chart<ChartType.PIE, PieData>
export type BoxAndWhiskerChart = Chart2D<ChartType.BOX_AND_WHISKER, BoxAndWhiskerData>
/** A figure with several axes. */
export type SuperChart = Chart<ChartType.SUPERCHART, Chart>

/** A figure of any other kind has the type `unknown`, and no elements. */
export type ChartTypes =
  LineChart | ScatterChart | BarChart | PieChart | BoxAndWhiskerChart | SuperChart
