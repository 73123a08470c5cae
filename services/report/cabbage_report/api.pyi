from .analysis.backlog import Backlog as Backlog, backlog_of as backlog_of
from .analysis.compare.between_tasks import compare_tasks as compare_tasks
from .analysis.compare.checks import GateResult as GateResult
from .analysis.compare.comparison import compare as compare
from .analysis.compare.gate import Margin as Margin, gate as gate
from .analysis.context import ReportContext as ReportContext
from .analysis.diagnostics.baselines import diagnose_questions as diagnose_questions
from .analysis.diagnostics.diagnosis import diagnose as diagnose
from .analysis.studies.calibration import calibration as calibration
from .analysis.studies.rated_items import (
    WrittenSheet as WrittenSheet,
    criteria_in as criteria_in,
    current_ratings as current_ratings,
    items_among as items_among,
    last_revision as last_revision,
    rubrics_in as rubrics_in,
    write_sheet as write_sheet,
)
from .analysis.studies.scores import answered_rows as answered_rows
from .analysis.studies.study import study_findings as study_findings
from .analysis.trace import trace_of as trace_of
from .render.findings import PLOT_FORMATS as PLOT_FORMATS, Findings as Findings, render_plot as render_plot
from .render.report import FORMATS as FORMATS, as_text as as_text, flat as flat, is_large as is_large
from .render.table import (
    Document as Document,
    cost_cell as cost_cell,
    table_of as table_of,
    tokens_cell as tokens_cell,
)
from .render.terminal import (
    BOLD as BOLD,
    painted as painted,
    table_lines as table_lines,
    terminal_text as terminal_text,
)
from .render.trace import trace_lines as trace_lines
from .results.export import WRITERS as WRITERS, answer_rows as answer_rows
from .results.materialise import materialise as materialise
from .results.notes import (
    cause_in_words as cause_in_words,
    halt_count as halt_count,
    names_in_run as names_in_run,
)
from .results.published import with_published as with_published
from .results.reports import report_from_events as report_from_events, report_on as report_on
from .results.spend import paid_so_far as paid_so_far
from .results.teams import answers_of_cases as answers_of_cases
from .results.types import (
    Overall as Overall,
    Recommendation as Recommendation,
    Report as Report,
    Result as Result,
)
from .store.database import Database as Database, UnusableDatabaseError as UnusableDatabaseError
from .store.erasure import (
    empty_database as empty_database,
    log_of as log_of,
    texts_naming_blobs as texts_naming_blobs,
)
from .store.lookups import (
    CallSample as CallSample,
    RecordedReply as RecordedReply,
    answered_in as answered_in,
    caps_sent as caps_sent,
    recorded_under as recorded_under,
    sample_calls as sample_calls,
    steps_taken as steps_taken,
)
from .store.replay import (
    THROWAWAY_URL as THROWAWAY_URL,
    Moment as Moment,
    OnProgress as OnProgress,
    Replayed as Replayed,
    project_past as project_past,
    rebuild as rebuild,
    set_aside_if_damaged as set_aside_if_damaged,
)
from .store.reporter import catch_up as catch_up, check_writable as check_writable
from .store.runs import (
    RunRecord as RunRecord,
    coverage_of as coverage_of,
    find_run as find_run,
    finished_judges as finished_judges,
    list_runs as list_runs,
    loss_of as loss_of,
    quarantined as quarantined,
)
from .text import (
    aligned as aligned,
    counted as counted,
    dollars as dollars,
    harmless as harmless,
    one_line as one_line,
    shortened as shortened,
    wrapped as wrapped,
)
from .web.answer_pages import photo_response as photo_response, thumbnail_response as thumbnail_response
from .web.api import EscapedJSONResponse as EscapedJSONResponse
from .web.app import serve_pages as serve_pages
from .web.guard import (
    RefusedError as RefusedError,
    error_response as error_response,
    is_loopback as is_loopback,
)
from .web.html_report import as_html as as_html
from .web.pages import page as page
from .web.source import PageSource as PageSource, Source as Source
from .web.templating import render as render
